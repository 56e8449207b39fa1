"""File systems that lie across a network, where a request can fail once and succeed the next time."""

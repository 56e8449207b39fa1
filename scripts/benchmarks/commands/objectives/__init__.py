"""Each objective's held-out loss and time, beside a peer that has the same objective."""

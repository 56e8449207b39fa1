"""The algorithm, with no transport and no files."""

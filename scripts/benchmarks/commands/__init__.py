"""Each command of `scripts/benchmark` is one file or folder here, and one entry in `cli.py`."""

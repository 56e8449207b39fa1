"""Each command of `scripts/benchmark` is one file or folder here, which `cli.py` finds by its name."""

"""Data that is passed as Python objects, and its temporary copies on disk. Start at `frames`."""

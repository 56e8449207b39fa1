"""The public functions and the `Model` facade: wiring and presentation."""

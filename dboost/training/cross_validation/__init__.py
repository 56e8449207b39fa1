"""Choosing the rows that a fit holds out: the folds of a cross-validation, or the latest rows."""

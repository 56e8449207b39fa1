"""Numba loops over plain arrays. Unless a docstring says otherwise, an array has one element for each row."""

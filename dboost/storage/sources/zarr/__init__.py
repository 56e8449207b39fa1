"""Zarr stores. Start at `reader`, which has `columns` describe the arrays and `grids` read them."""

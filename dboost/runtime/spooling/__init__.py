"""Spooling writes CSV files and Dask collections to local disk once, so that their rows get numbers."""

"""Spooling writes CSV files, Dask collections and streams to local disk once, so that their rows get numbers."""

"""Giving row numbers to data that has none until it is read, by writing it to local files once.

`streams` says what can be spooled, and `collections` turns Dask collections into that. `local` spools in this
process. `cluster` spools on workers, whose files `hosting` keeps, `finding` locates and `remote` reads.
"""

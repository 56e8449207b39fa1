"""Giving row numbers to data that has none until it is read, by writing it to local files once.

`streams` says what can be spooled, `collections` turns Dask collections into that, and `delimited` CSV files.
`local` spools in this process, and `cluster` on workers, whose files `hosting` keeps, `finding` locates and
`remote` reads.
"""

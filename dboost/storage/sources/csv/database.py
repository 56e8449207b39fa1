"""DuckDB, which sniffs and reads dates. It gets only copies, and so never sees a URL or a credential."""

from functools import cache
from typing import Any

# With one thread, DuckDB runs each query on the thread that asks, so Dask decides how many cores work.
_SETTINGS: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}


@cache
def database() -> Any:
    import duckdb  # It is slow to import, and most workers never need it.

    return duckdb.connect(config=_SETTINGS)

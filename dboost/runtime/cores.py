"""How many cores this process may use."""

from functools import cache


@cache
def core_count() -> int:
    """Dask knows of cgroups and affinity. It is imported late, because a server that scores rows never needs it."""
    from dask.system import cpu_count

    return int(cpu_count())

"""A cluster whose workers a test can patch."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def threaded_cluster(workers, scheduler=None, protocol="tcp", **options):
    """Workers in this process, which by default talk to the scheduler over sockets all the same."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=False,
            protocol=protocol,
            security=protocol == "tls" or None,
            memory_limit=0,
            host=None if protocol == "inproc" else "127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", **(scheduler or {})},
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client

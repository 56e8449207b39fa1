"""Jobs on a Dask cluster: a runner in the caller, the reducer on the scheduler, a shard on each worker."""

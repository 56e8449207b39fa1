"""Running a job on a Dask cluster.

The caller's `runner` talks to the `scheduler` plugin, which talks to each `worker` plugin through `transport`.
The requests of each round take a shorter way, a `channel` from the reducer's thread to each `hosted_shard`.
A job's `membership` says which workers are alive. Both the `coordinator` of training and the `spool_tracker`
follow it. The `monitor` shows a fit on the dashboard, and passes its `demand` for workers to adaptive clusters.
Only `dask_internals` uses the parts of Dask that are not public.
"""

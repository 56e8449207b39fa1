jobqueue:
  slurm:
    name: dboost
    queue: null  # The partition, or null for the default.
    account: null
    walltime: "02:00:00"
    interface: ib0  # The private network, under this name on every node and where run.py runs.
    cores: 8
    processes: 1  # dboost uses every thread of one process.
    memory: 16GiB  # Both the job's request and the worker's limit.
    local-directory: /scratch/$USER  # On the node's own disk. The node expands the variable.
    log-directory: logs
    death-timeout: 60
    worker-extra-args: [--no-dashboard, --dashboard-address, "127.0.0.1:0"]

name: dboost

x-common: &common
  image: dboost:local
  pull_policy: never  # Build it from the checkout. A registry's image of this name is not ours.
  init: true
  user: ${JOB_USER:-1000:1000}

x-job-folder: &job-folder
  type: bind
  source: ${JOB_FOLDER:?Set JOB_FOLDER to the folder that holds job.toml and the data}
  target: /job

services:
  scheduler:
    <<: *common
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    mem_limit: 2g
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *common
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 2 --memory-limit 3584MiB --local-directory /scratch
      --no-dashboard --dashboard-address 127.0.0.1:0
    scale: 2
    cpus: 2
    mem_limit: 4g  # Above --memory-limit, which does not count the nanny's process.
    volumes:
      - *job-folder
      - /scratch  # An anonymous volume, so each worker has its own.
    depends_on:
      scheduler: {condition: service_healthy}

  job:
    <<: *common
    command: [sh, -ec, "for step in train predict report; do dboost $$step --config job.toml; done"]
    mem_limit: 2g
    volumes: [*job-folder]
    depends_on: [worker]

networks:
  default:
    internal: true  # No route to other machines, and no service publishes a port.

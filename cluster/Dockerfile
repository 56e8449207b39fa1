# From the root of the checkout: docker build --file cluster/Dockerfile --tag dboost:local .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /src/
COPY dboost /src/dboost
RUN pip install --no-cache-dir "/src[report]" && install -d -m 1777 /scratch

# Any user can run the image: all that it caches goes to /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /job

"""Runners, which carry training's messages between threads or across a Dask cluster."""

"""Table formats, whose metadata says which Parquet files are live. Start at `delta`."""

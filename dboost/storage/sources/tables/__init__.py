"""Table formats, whose metadata says which Parquet files are live.

`delta` and `iceberg` have their libraries list the files of one version, and `snapshot` turns those into parts.
"""

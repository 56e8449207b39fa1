"""Parquet files. Start at `reader`, which asks `read_plan` how to stay within the memory budget."""

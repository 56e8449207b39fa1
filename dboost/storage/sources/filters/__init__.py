"""Row filters. sqlglot parses them in `language`, and DuckDB evaluates them in `condition`.

`verdicts` settles whole groups of rows from their statistics, and `filtered` is the source of the rows that pass.
"""

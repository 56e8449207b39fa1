"""CSV and TSV files. Start at `reader`: `dialect` finds the table, `blocks` parses it, and `columns` types it."""

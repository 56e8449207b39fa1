"""CSV and TSV files. Start at `reader`, which has `dialect` find the table and `cells` type it."""

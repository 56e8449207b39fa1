"""The only code that opens files: sources, pages, models and predictions."""

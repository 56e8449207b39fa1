"""Export to the JSON of XGBoost. Start at `writer.py`."""

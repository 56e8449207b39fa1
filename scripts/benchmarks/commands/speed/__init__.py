"""The time from data on disk to a model, beside XGBoost and LightGBM."""

"""Training on data that does not fit in memory, beside XGBoost's external memory."""

"""Benchmarks of dboost's speed, memory and accuracy, most of them against XGBoost and LightGBM."""

"""The arithmetic of boosting on plain arrays: sketches, bins, objectives, metrics and sampling."""

"""Passes over a source that fit nothing: evaluating a model, inspecting columns and drawing rows for plots."""

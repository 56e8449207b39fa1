"""Benchmarks of dboost: `speed`, `accuracy` and `objectives` against its peers, and `memory` as the data grows."""

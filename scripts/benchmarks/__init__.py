"""Benchmarks of dboost: `speed` against its peers, and `memory` as the data grows."""

"""The tables that the benchmarks and the drills train on."""

"""Run the benchmarks with the current interpreter, which needs the `benchmark` extra."""

from benchmarks.cli import main

if __name__ == "__main__":
    main(prog_name="scripts/benchmark")

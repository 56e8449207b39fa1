"""Run the benchmarks with the current interpreter, which needs the `benchmark` extra."""

if __name__ == "__main__":
    # Every worker process imports this file again, and needs none of the benchmarks.
    from benchmarks.cli import main

    main(prog_name="scripts/benchmark")

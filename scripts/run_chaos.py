"""Run the chaos test with the current interpreter."""

from faults.command import main

if __name__ == "__main__":
    main(prog_name="scripts/chaos")

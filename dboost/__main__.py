"""`python -m dboost`."""

from dboost.cli import main

if __name__ == "__main__":
    main()

"""Importing the optional packages, which only some data and some reports need."""

from importlib import import_module
from typing import Any

from dboost.errors import DataError


def import_extra(module: str, extra: str, reason: str) -> Any:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DataError(
            f'{reason}, which needs the {module} package. In a clone of dboost, run: pip install ".[{extra}]"'
        ) from error

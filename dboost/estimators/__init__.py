"""The scikit-learn estimators: thin wrappers over `dboost.train`."""

from dboost.errors import DBoostError


class MissingExtraError(DBoostError, ImportError):
    """An optional package is not installed."""


try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise MissingExtraError(
        'The estimators need scikit-learn. In a clone of dboost, run: pip install ".[sklearn]"'
    ) from error

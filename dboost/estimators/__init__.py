"""The scikit-learn estimators: thin wrappers over `dboost.train`."""

from dboost.errors import DBoostError, import_extra


class MissingExtraError(DBoostError, ImportError):
    """An optional package is not installed."""


import_extra("sklearn", "sklearn", "These are estimators for scikit-learn", MissingExtraError)

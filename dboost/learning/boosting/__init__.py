"""The boosting strategies, which say how trees combine. A new one is a file here and a name in `params.py`."""

from dboost.learning.boosting.gradient import GradientBoosting
from dboost.learning.registry import classes_by_name
from dboost.params import BOOSTING_NAMES

STRATEGIES: dict[str, type[GradientBoosting]] = classes_by_name(__name__, BOOSTING_NAMES)

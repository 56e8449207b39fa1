"""The shapes of data and trees that are measured, and the settings that all contestants share."""

from dataclasses import dataclass

VALUE_BINS = 255  # Missing values take one more.
# XGBoost has no least number of rows in a leaf, so no library gets one.
TREES = {"learning_rate": 0.1, "subsample": 1.0, "min_samples_leaf": 1, "random_state": 0}
PENALTIES = {"reg_lambda": 1.0, "min_child_weight": 1.0}
DBOOST_SETTINGS = TREES | PENALTIES | {"max_bins": VALUE_BINS + 1, "colsample_bynode": 1.0, "progress": False}


@dataclass(frozen=True)
class Workload:
    """A table and the trees to grow on it. Exactly one of `max_depth` and `max_leaves` is set."""

    rows: int
    features: int = 28
    classes: int = 2
    """With no classes, the labels are numbers and the rows have weights."""
    max_depth: int | None = 6
    max_leaves: int | None = None
    rounds: int = 100
    density: float | None = None
    """The share of entries that are not zero, if the table is a sparse matrix."""

    @property
    def is_binary(self) -> bool:
        return self.classes == 2

    @property
    def is_regression(self) -> bool:
        return self.classes == 0

    def __str__(self) -> str:
        trees = f"{self.max_leaves} leaves" if self.max_leaves else f"depth {self.max_depth}"
        task = "weighted regression" if self.is_regression else f"{self.classes} classes"
        return f"{self.rows:,} x {self.features}, {task}, {trees}, {self.rounds} rounds"


WORKLOADS = {
    "tall": Workload(rows=4_000_000),
    "wide": Workload(rows=400_000, features=400),
    "classes": Workload(rows=1_000_000, classes=5),
    "regression": Workload(rows=4_000_000, classes=0),
    "small": Workload(rows=50_000),
    "mixed": Workload(rows=3_000_000),  # A real table gives the features and the classes.
    "sparse": Workload(rows=1_000_000, features=10_000, density=0.005),
    "deep": Workload(rows=4_000_000, max_depth=None, max_leaves=255),
}

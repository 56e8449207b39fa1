"""Each parameter's default, check and help. `train`, the command line and the manual derive from these."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from dboost.errors import ParameterError, suggestion
from dboost.kinds import (
    AUTO_OR_SHARE,
    CLASS,
    CLASS_WEIGHTS,
    COLUMN,
    COLUMN_SETS,
    DIRECTIONS,
    FOLDER,
    FOLDER_OR_URL,
    FUNCTION,
    MAPPING,
    METRIC,
    MODEL,
    NOT_NEGATIVE,
    POSITIVE,
    QUANTILES,
    RATES,
    SHARE,
    SIZE,
    SPAN,
    SQL,
    SWITCH,
    SWITCH_OR_COLUMNS,
    TARGETS,
    Kind,
    choice,
    number,
    optional,
    several,
    whole,
)

OBJECTIVE_NAMES = (
    *("auto", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"),
    *("binary", "multiclass", "exponential", "lambdarank", "aft"),
)
BOOSTING_NAMES = ("gradient", "forest")
PATIENT_ROUNDS, TINY_ROWS, LARGE_ROWS, FEW_FEATURES = 5000, 250, 2_000_000, 5
USUAL_SHARE, MANY_OUTPUTS = 0.8, 10
USUAL_TOLERANCE = 6.0
_IF_TINY = f" Under {TINY_ROWS} rows the default is 1."
_IF_SMALL = " in a boosted fit of under 262,144 rows with subsample below 1"
_SCALED = " The default follows the scale of the weights and targets."


def parameter(default: Any, kind: Kind, help: str, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Group:
    """A group of parameters, whose values are converted and checked when it is made."""

    @classmethod
    def own_keywords(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the keywords that belong to this group."""
        return {spec.name: keywords[spec.name] for spec in fields(cls) if spec.name in keywords}

    def __post_init__(self) -> None:
        for spec in fields(self):
            kind, value = spec.metadata["kind"], getattr(self, spec.name)
            try:
                object.__setattr__(self, spec.name, kind.convert(value))
            except (OverflowError, TypeError, ValueError):
                shown = reprlib.repr(value) if spec.repr else "that"  # A secret is never shown.
                hint = suggestion(str(value), kind.choices)
                raise ParameterError(f"{spec.name} must be {kind.expected}, not {shown}.{hint}") from None


@dataclass(frozen=True, kw_only=True)
class RowParams(Group):
    """Which rows of the data are used."""

    where: str | None = parameter(
        None, optional(SQL), "Use only the rows for which this is true, such as day >= '2026-01-01'."
    )
    version: int | None = parameter(
        None,
        optional(whole(0)),
        "The version of a Delta table or the snapshot id of an Iceberg table to read.",
    )


@dataclass(frozen=True, kw_only=True)
class ValidRowParams(Group):
    """Which rows of the data are held out. `cv` chooses those itself."""

    valid_where: str | None = parameter(
        None, optional(SQL), "Hold out for validation the rows that pass both where and this."
    )


@dataclass(frozen=True, kw_only=True)
class ColumnParams(Group):
    """Which column plays which part, and how features are binned."""

    target: str | tuple[str, ...] | None = parameter(
        None, optional(TARGETS), "The column to predict, or several that each get an output."
    )
    features: tuple[str, ...] = parameter(
        (), several(COLUMN), "Columns to learn from; by default all others."
    )
    exclude: tuple[str, ...] = parameter((), several(COLUMN), "Columns not to learn from.")
    categorical: tuple[str, ...] = parameter(
        (), several(COLUMN), "Number columns to treat as categories. Text always is."
    )
    weight: str | None = parameter(None, optional(COLUMN), "The column of row weights.")
    offset: str | None = parameter(
        None, optional(COLUMN), "A column that is added to the raw score, such as the log of an exposure."
    )
    group: str | None = parameter(
        None, optional(COLUMN), "The column of query or group ids. Validation never splits a group."
    )
    time: str | None = parameter(
        None,
        optional(COLUMN),
        "The column that orders the rows, so that validation is on later ones. It stays a feature.",
    )
    event: str | None = parameter(
        None,
        optional(COLUMN),
        "For survival: the column that is true where the target's time was observed, and false if it was censored.",
    )
    max_bins: int = parameter(256, whole(3, 256), "Bins for each feature, the missing bin included.")


@dataclass(frozen=True, kw_only=True)
class TreeParams(Group):
    """The parameters that decide the trees."""

    objective: Any = parameter(
        "auto",
        choice(*OBJECTIVE_NAMES, or_with="differentiate"),
        "The loss to minimise. With auto, text, boolean or two-valued labels mean classification.",
    )
    quantile: tuple[float, ...] = parameter(
        (0.5,), QUANTILES, "The levels that the quantile objective predicts."
    )
    huber_delta: float = parameter(
        1.0, POSITIVE, "The error at which Huber's loss turns from square to linear."
    )
    tweedie_power: float = parameter(
        1.5, number("a number between 1 and 2", lambda value: 1 < value < 2), "The variance power of tweedie."
    )
    aft_distribution: str = parameter(
        "normal", choice("normal", "logistic", "extreme"), "The distribution of the log times under aft."
    )
    aft_scale: float | None = parameter(
        None, optional(POSITIVE), "The scale of that distribution; by default it is estimated on unseen rows."
    )
    aft_zero_time: float | None = parameter(
        None,
        optional(POSITIVE),
        "When aft takes an event at time 0 to happen; by default half the shortest time.",
    )
    rank_by: str = parameter("ndcg", choice("ndcg", "map"), "The measure that lambdarank improves.")
    positive_class: Any = parameter(
        None,
        optional(CLASS),
        "The class that scale_pos_weight, precision and the like are about; by default the second of two.",
    )
    scale_pos_weight: float = parameter(1.0, POSITIVE, "The weight of the positive one of two classes.")
    class_weight: Any = parameter(
        None, optional(CLASS_WEIGHTS), "Weights by class, or balanced for equal totals."
    )
    boosting: str = parameter(
        "gradient", choice(*BOOSTING_NAMES), "With forest, trees are independent and averaged."
    )
    n_estimators: int = parameter(
        100, whole(1), f"Boosting rounds. With early stopping the default is {PATIENT_ROUNDS}."
    )
    learning_rate: Any = parameter(
        0.1, RATES, "The share of each tree that is added. The last of a list holds on. A forest has none."
    )
    random_state: int = parameter(0, whole(0), "The seed of all sampling.")
    max_depth: int | None = parameter(
        6, optional(whole(1)), "Levels of splits in a tree, or None. With max_leaves the default is None."
    )
    max_leaves: int | None = parameter(
        None, optional(whole(2, 2**30)), "Leaves in a tree, which then grows best split first."
    )
    prune: bool = parameter(
        False, SWITCH, "Grow whatever the gain, then undo splits from the leaves up that miss min_split_gain."
    )
    vector_leaves: bool | None = parameter(
        None,
        optional(SWITCH),
        "Grow a few trees a round whose leaves serve all classes or targets, and not one tree for each. That is "
        f"the default from {MANY_OUTPUTS} of them, and from 3 classes{_IF_SMALL}.",
    )
    rebin_every: int | None = parameter(
        None, optional(whole(1)), "Rounds after which bins are chosen again, weighted by the hessians."
    )
    monotone_constraints: Mapping[str, int] | None = parameter(
        None, optional(DIRECTIONS), 'Columns that may only raise (1) or lower (-1) the score: {"price": -1}.'
    )
    interaction_constraints: tuple[tuple[str, ...], ...] | None = parameter(
        None,
        optional(COLUMN_SETS),
        "Sets of columns that may share a branch. Those not listed are one more set.",
    )
    category_statistics: bool | tuple[str, ...] = parameter(
        True,
        SWITCH_OR_COLUMNS,
        "Learn from target statistics of large categories and of pairs of categories, or only of these columns.",
    )
    calendar: bool | tuple[str, ...] = parameter(
        True,
        SWITCH_OR_COLUMNS,
        "Learn from the time of day, weekday and other parts of dates that beat chance, or only of these columns.",
    )
    sampling: str = parameter(
        "uniform",
        choice("uniform", "bootstrap", "gradient"),
        "How rows are drawn: evenly, with replacement (a forest's default), or by the size of their gradient.",
    )
    min_child_weight: float = parameter(0.1, NOT_NEGATIVE, f"The least sum of hessians in a leaf.{_SCALED}")
    min_samples_leaf: int = parameter(
        3, whole(1), f"The fewest rows in a leaf.{_IF_TINY} For extreme quantiles it is up to 100."
    )
    min_split_gain: float = parameter(0.0, NOT_NEGATIVE, "The gain that a split must exceed.")
    threshold_tolerance: float | None = parameter(
        None,
        optional(NOT_NEGATIVE),
        "A split's threshold is drawn from those whose gain is within this many units of noise of the best. The "
        f"default is {USUAL_TOLERANCE:g}{_IF_SMALL}, and otherwise 0, which takes the best.",
    )
    reg_lambda: float = parameter(5.0, NOT_NEGATIVE, f"The L2 penalty on leaf values.{_IF_TINY}{_SCALED}")
    reg_alpha: float = parameter(0.0, NOT_NEGATIVE, "The L1 penalty on leaf values.")
    subsample: float | str = parameter(
        "auto",
        AUTO_OR_SHARE,
        "The share of rows that each round learns from. With auto, a large table gets a sample by gradient that "
        f"grows as needed, and any other {USUAL_SHARE}, or 1 under {TINY_ROWS} rows.",
    )
    resample_every: int | None = parameter(
        None,
        optional(whole(1)),
        "Rounds that share one sample, copied to compact pages. It saves reading the disk.",
    )
    colsample_bytree: float = parameter(1.0, SHARE, "The share of features that each tree may use.")
    colsample_bynode: float = parameter(
        0.5,
        SHARE,
        f"The share of the tree's features that each node may use. The default is 1 under {FEW_FEATURES} features, "
        f"and from {LARGE_ROWS:,} rows except in a forest.",
    )


@dataclass(frozen=True, kw_only=True)
class ResumeParams(Group):
    """The parameters that say which model or checkpoint a fit starts from."""

    init_model: Any = parameter(
        None,
        optional(MODEL),
        "A model, or its path, to add n_estimators rounds to. What is not given is inherited from it.",
    )
    checkpoint: str | None = parameter(
        None,
        optional(FOLDER_OR_URL),
        "A folder or URL where the fit is saved as it goes. The same call resumes from it.",
    )
    checkpoint_every: int | None = parameter(
        None, optional(whole(1)), "Rounds between checkpoints; by default as few as cost 2% of the time."
    )


@dataclass(frozen=True, kw_only=True)
class MonitorParams(Group):
    """How a fit is scored, and when it stops."""

    eval_metric: tuple[Any, ...] = parameter(
        (), several(METRIC), "Metrics for the validation data; by default the objective's. The first stops."
    )
    early_stopping_rounds: int | None = parameter(
        None,
        optional(whole(1)),
        "Stop after this many rounds with no better score on the first validation set, training data aside.",
    )
    min_delta: float = parameter(
        0.0,
        NOT_NEGATIVE,
        "For early stopping, a score is better only if it beats the best by more than this.",
    )
    time_limit: float | None = parameter(
        None,
        optional(POSITIVE),
        "Seconds from the call. The rounds that fit in them, at least one, are the model.",
    )
    callbacks: tuple[Callable[[Any], Any], ...] = parameter(
        (), several(FUNCTION), "Called as callback(state) after each round. Returning True stops training."
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeParams(Group):
    """How a job reaches its data and uses its machines. The same rows give the same result with any of it."""

    device: str = parameter(
        "cpu",
        choice("cpu", "cuda"),
        "With cuda, each process trains on its first NVIDIA card. It needs the gpu extra.",
    )
    memory_limit: int | None = parameter(
        None, optional(SIZE), "Memory for each process; by default the worker's or the machine's limit."
    )
    n_threads: int | None = parameter(
        None, optional(whole(1)), "Threads for each process; by default the worker's, or one for each core."
    )
    cache_dir: tuple[str, ...] = parameter(
        (), several(FOLDER), "Local folders for pages; by default the worker's or the temporary folder."
    )
    worker_timeout: float = parameter(
        30.0, POSITIVE, "Seconds without a heartbeat after which a worker is lost."
    )
    min_workers: int | None = parameter(
        None,
        optional(whole(1)),
        "Start only when the cluster has this many workers, or fail after worker_wait.",
    )
    worker_wait: float = parameter(
        120.0, NOT_NEGATIVE, "Seconds to wait for min_workers, or for a worker when the cluster has none."
    )
    storage_options: Mapping[str, Any] | None = parameter(
        None, optional(MAPPING), "Options for the file system of a URL, as fsspec takes them.", secret=True
    )
    csv_options: Mapping[str, Any] | None = parameter(
        None, optional(MAPPING), 'How to read CSV files that are ambiguous, such as {"decimal": ","}.'
    )
    progress: bool | None = parameter(
        None,
        optional(SWITCH),
        "Show progress on standard error; by default a log gets only phases of over 5 s.",
    )


@dataclass(frozen=True, kw_only=True)
class CvParams(Group):
    """How a cross-validation cuts the rows."""

    folds: int = parameter(5, whole(2, 1000), "How many models are fitted, each scored on other rows.")
    strategy: str = parameter(
        "auto",
        choice("auto", "plain", "stratified", "grouped", "time"),
        "With auto, folds go by the time column, else by group, else by class.",
    )
    gap: Any = parameter(
        None,
        optional(SPAN),
        "For folds by time: how much before each fold is not learnt from, such as 7D, or a plain number.",
    )


@dataclass(frozen=True, kw_only=True)
class ReasonParams(Group):
    """What `predict` says about each prediction."""

    top_contributions: int | None = parameter(
        None,
        optional(whole(1)),
        "Add this many reasons to each row: the columns with the largest SHAP values.",
    )


@dataclass(frozen=True, kw_only=True)
class TuneParams(Group):
    """How long `tune` searches."""

    trials: int | None = parameter(
        None,
        optional(whole(1)),
        "How many settings are tried. The result then never depends on the clock, unless time_limit is given too.",
    )


GROUPS = (ColumnParams, TreeParams, ResumeParams, MonitorParams, RuntimeParams, RowParams, ValidRowParams)

_PEER_SPELLINGS = {
    "target": "label label_column y",
    "weight": "sample_weight weight_column weights",
    "categorical": "categorical_feature categorical_features cat_features enable_categorical",
    "objective": "loss loss_function application",
    "n_estimators": "num_boost_round num_round num_rounds num_iterations num_trees max_iter iterations nrounds",
    "learning_rate": "eta shrinkage_rate",
    "random_state": "seed random_seed",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes grow_policy",
    "offset": "base_margin init_score baseline",
    "group": "qid group_id groups",
    "quantile": "quantile_alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "aft_distribution": "aft_loss_distribution",
    "aft_scale": "aft_loss_distribution_scale",
    "event": "event_col label_upper_bound",
    "class_weight": "is_unbalance class_weights auto_class_weights",
    "positive_class": "pos_label",
    "boosting": "booster boosting_type",
    "vector_leaves": "multi_strategy",
    "init_model": "xgb_model warm_start",
    "sampling": "sampling_method data_sample_strategy bootstrap_type bootstrap",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "max_bins": "max_bin border_count",
    "min_child_weight": "min_sum_hessian_in_leaf min_hessian",
    "min_samples_leaf": "min_data_in_leaf min_child_samples min_data",
    "min_split_gain": "gamma min_split_loss min_gain_to_split min_impurity_decrease",
    "threshold_tolerance": "random_strength extra_trees",
    "reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
    "reg_alpha": "alpha lambda_l1",
    "subsample": "bagging_fraction",
    "resample_every": "bagging_freq subsample_freq",
    "colsample_bytree": "feature_fraction",
    "colsample_bynode": "feature_fraction_bynode max_features colsample_bylevel rsm",
    "valid": "eval_set evals valid_sets validation_fraction",
    "eval_metric": "metric metrics scoring",
    "early_stopping_rounds": "early_stopping early_stopping_round n_iter_no_change",
    "min_delta": "tol early_stopping_min_delta",
    "trials": "n_trials n_iter num_samples",
    "time_limit": "timeout time_budget max_runtime_secs",
    "device": "device_type task_type gpu_id",
    "n_threads": "n_jobs nthread num_threads thread_count",
    "progress": "verbose verbosity verbose_eval",
}
_OUR_NAMES = {theirs: ours for ours, spellings in _PEER_SPELLINGS.items() for theirs in spellings.split()}


def hint_for(name: str, accepted: Sequence[str], spell: Callable[[str], str] = str) -> str:
    """Our name for a peer's parameter, or the nearest to a typo. `spell` turns a keyword into a flag."""
    if (ours := _OUR_NAMES.get(name, "")) in accepted:
        return f" dboost calls it {spell(ours)!r}."
    return suggestion(spell(name), map(spell, accepted))


def check_names(names: Iterable[str], known: Sequence[str], also: Sequence[str] = ()) -> None:
    for name in names:
        if name not in known:
            raise ParameterError(f"Unknown parameter {name!r}.{hint_for(name, [*known, *also])}")


def split_keywords(
    keywords: Mapping[str, Any], *groups: type[Group], also: Sequence[str] = ()
) -> tuple[Any, ...]:
    """Make one of each of `groups` from keywords, all of which must belong to one. Hints may name `also`."""
    check_names(keywords, [spec.name for group in groups for spec in fields(group)], also)
    return tuple(group(**group.own_keywords(keywords)) for group in groups)

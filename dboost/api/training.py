"""`dboost.train`, `dboost.prepare` and `dboost.cv`."""

import statistics
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from dboost.api.earlier import EarlierFits
from dboost.api.model import Model, Path
from dboost.api.progress import Display
from dboost.api.selection import OpenData, Selection
from dboost.api.signals import catching_sigterm
from dboost.errors import ParameterError
from dboost.learning.objectives import more_labels_of
from dboost.params import (
    GROUPS,
    ColumnParams,
    CvParams,
    RowParams,
    RuntimeParams,
    TreeParams,
    ValidRowParams,
    split_keywords,
)
from dboost.runtime.session import Session
from dboost.storage.kept import KeptFolder
from dboost.storage.outputs.files import output_location
from dboost.training.cross_validation.folds import check_groups, choose_row_order, make_folds
from dboost.training.dataset.schema import Roles, assign_roles
from dboost.training.driver import inheritance
from dboost.training.driver.defaults import defaults_for_levels, defaults_for_shape, with_defaults, with_share
from dboost.training.driver.fit import Fit, Job
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.source import Source

VALID = "valid"


def train(
    data: Any, target: str | None = None, *, valid: Any = None, client: Any = None, **parameters: Any
) -> Model:
    """Fit gradient-boosted trees.

    Parameters
    ----------
    data
        A path, folder, glob, URL or list of them; a Delta, Iceberg, pandas, Polars, Arrow or Dask table; or what
        `prepare` gave. `where` and `version` choose its rows.
    target
        The column to predict.
    valid
        Data to score after each round, a mapping from names to such data, or the share of `data` to hold out.
        With `time`, that share is the latest rows. `valid_where` holds out rows by a filter in place of this.
    client
        A `distributed.Client` or a scheduler's address. By default Dask's current client, or with none,
        threads in this process.
    **parameters
        See docs/parameters.md.

    A KeyboardInterrupt during the fit has the rounds trained so far as its attribute `model`.
    """
    with _fitting(data, target, valid, client, parameters) as (preparation, job, earlier, display):
        fit = Fit(preparation, job, display)
        try:
            return Model(fit.run(fit.holdout(earlier.saved), job.checkpoints, earlier.saved), display.seconds)
        except KeyboardInterrupt as interruption:
            ensemble = fit.latest()
            vars(interruption)["model"] = ensemble and Model(ensemble)
            raise


@contextmanager
def _fitting(
    data: Any,
    target: str | None,
    valid: Any,
    client: Any,
    parameters: Mapping[str, Any],
    subfolder: str | None = None,
) -> Iterator[tuple[Preparation, Job, EarlierFits, Display]]:
    parameters = parameters if target is None else {"target": target, **parameters}
    signals = catching_sigterm() if parameters.get("checkpoint") is not None else nullcontext()
    if isinstance(data, Prepared):
        with signals, data.fitting(valid, parameters, subfolder) as fitting:
            yield fitting
        return
    _, params, continuing, _, runtime, _, held = split_keywords(parameters, *GROUPS, also=("valid", "client"))
    if valid is not None and held.valid_where is not None:
        raise ParameterError("Give either valid or valid_where, not both.")
    # The command line passes the session in which it has opened the data.
    with signals, nullcontext(client) if isinstance(client, Session) else Session(client, runtime) as session:
        with (display := Display(runtime.progress)).timing("Opening"):
            earlier = EarlierFits.load(continuing, runtime.storage_options, subfolder)
            opened = data if isinstance(data, OpenData) else Selection(parameters).open(data, session.open)
            columns = earlier.columns(parameters)
            inheritance.check_inherited_columns(columns, parameters, opened.source)
            source = opened.rows(session)
            roles = assign_roles(source, columns, earlier.more_labels(params))
            valid = opened.held_out(session) if valid is None else valid
            job = _plan(session, source, roles, valid, parameters, earlier)
            runner = session.runner
        preparation = Preparation(runner, source, columns, roles, display, runtime.device, opened.record)
        yield preparation, job, earlier, display


def _plan(
    session: Session,
    source: Source,
    roles: Roles,
    valid: Any,
    parameters: Mapping[str, Any],
    earlier: EarlierFits,
) -> Job:
    """Settle the parameters and open the validation data. Refuse what can be refused before any row is read."""
    inherited = earlier.inherited(roles.inputs)
    keywords = with_defaults(parameters, inherited | earlier.recorded())
    keywords = defaults_for_levels(keywords, source.rows) | keywords
    keywords = (
        defaults_for_shape(source.rows, len(roles.inputs), keywords.get("boosting", "gradient")) | keywords
    )
    _, params, continuing, monitor, *_ = split_keywords(keywords, *GROUPS)
    if earlier.initial and not earlier.saved:
        inheritance.check_objective_is_given(earlier.initial, params)
    # Asking for subsample="auto" leaves it to the data, as giving nothing does.
    chosen = [
        name
        for name, value in (inherited | dict(parameters)).items()
        if name != "subsample" or value != "auto"
    ]
    job = Job(
        with_share(params, source.rows),
        monitor,
        earlier.initial,
        *_validation(session, valid, params.random_state),
        earlier.checkpoints,
        continuing.checkpoint_every,
        earlier.derived(chosen),
    )
    if earlier.checkpoints:
        earlier.checkpoints.check(session.footprint)
    job.check(roles)
    return job


def _validation(session: Session, valid: Any, seed: int) -> tuple[dict[str, Source], Holdout | None]:
    if isinstance(valid, Real):
        if not 0 < float(valid) < 1:
            raise ParameterError(f"valid must be data, or a share above 0 and below 1, not {valid!r}.")
        return {}, Holdout.of_share(VALID, float(valid), seed)
    tables = valid if isinstance(valid, Mapping) else {} if valid is None else {VALID: valid}
    if TRAIN in tables:
        raise ParameterError(
            f"A validation set cannot be named {TRAIN!r}, which the history uses for the training loss."
        )
    return {str(name): session.open(table) for name, table in tables.items()}, None


class Prepared:
    """Binned data that `train` and `cv` take in place of data. It holds its pages until it is closed."""

    def __init__(
        self,
        session: Session,
        data: Preparation,
        objective: Any,
        given: Collection[str],
        held_out: Source | None,
    ) -> None:
        self._given, self._held_out = frozenset(given), held_out
        self._session, self._data, self._objective = session, data, objective
        self._turns, self._in_use = threading.RLock(), False
        self.close = weakref.finalize(self, session.close)

    def __repr__(self) -> str:
        return f"<dboost.Prepared: {self.rows:,} rows, {len(self.feature_names)} features>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def rows(self) -> int:
        return self._data.source.rows

    @property
    def feature_names(self) -> list[str]:
        return list(self._data.roles.inputs)

    @contextmanager
    def fitting(
        self, valid: Any, parameters: Mapping[str, Any], subfolder: str | None
    ) -> Iterator[tuple[Preparation, Job, EarlierFits, Display]]:
        """Plan a fit on this data, and hold the data for it. Fits on the same pages take turns."""
        if not self.close.alive:
            raise ParameterError("The prepared data has been closed.")
        columns, _, continuing, _, runtime, rows, held = split_keywords(parameters, *GROUPS, also=("valid",))
        settled = vars(self._data.columns) | vars(replace(self._session.runtime, progress=runtime.progress))
        settled |= self._data.selection
        for name, value in (vars(columns) | vars(runtime) | vars(rows) | vars(held)).items():
            if name in parameters and value != settled[name]:
                raise ParameterError(f"{name} was settled by prepare. Prepare the data again to change it.")
        chosen = {} if "quantile" in parameters else {"objective": self._objective}
        data = self._data
        earlier = EarlierFits.load(continuing, self._session.runtime.storage_options, subfolder)
        if earlier.initial and not earlier.saved:
            inheritance.check_prepared_columns(
                earlier.initial, data.columns, data.roles, {*self._given, *parameters}
            )
        valid = self._held_out if valid is None else valid
        job = _plan(self._session, data.source, data.roles, valid, {**chosen, **parameters}, earlier)
        display = Display(runtime.progress if "progress" in parameters else self._session.runtime.progress)
        with self._turns:
            if self._in_use:  # Only the thread whose turn it is gets here.
                raise ParameterError("The prepared data is in use by the fit that runs this callback.")
            self._in_use = True
            try:
                yield data, job, earlier, display
            finally:
                self._in_use = False


def prepare(
    data: Any,
    target: str | None = None,
    *,
    objective: Any = "auto",
    keep: Path | None = None,
    client: Any = None,
    **parameters: Any,
) -> Prepared:
    """Read and bin data once, for many calls of `train` and `cv`.

    Takes the parameters of `train` for rows, columns and running. Close the result, or use it in a `with` block.
    With `keep`, a folder that all workers can see, the bins are stored there, and the same call in any later
    process takes them from there unless the data has changed.
    """
    columns, runtime, *_ = split_keywords(
        {"target": target, **parameters},
        ColumnParams,
        RuntimeParams,
        RowParams,
        ValidRowParams,
        also=("objective", "keep", "client"),
    )
    with ExitStack() as on_error:
        session, display = on_error.enter_context(Session(client, runtime)), Display(runtime.progress)
        opened = Selection(parameters).open(data, session.open)
        source, held_out = opened.rows(session), opened.held_out(session)
        more_labels = more_labels_of(TreeParams(objective=objective))
        roles = assign_roles(source, columns, more_labels)
        job = _plan(session, source, roles, None, {"objective": objective}, EarlierFits())
        options = runtime.storage_options
        # Kept bins are reused only with the same label columns, since the kept checksums cover those too.
        binned = replace(columns, exclude=(*columns.exclude, *(f"label {name}" for name in more_labels)))
        kept = None if keep is None else KeptFolder(output_location(keep, options), source, binned, options)
        if kept:
            kept.check_apart(session.footprint)
        findings = kept.findings if kept else None
        preparation = Preparation(
            session.runner, source, columns, roles, display, runtime.device, opened.record, findings
        )
        fit = Fit(preparation, job, display)
        if kept:
            kept.attach(preparation)
        fit.write_pages()
        on_error.pop_all()
    return Prepared(session, preparation, objective, ["target", *parameters], held_out)


@dataclass(frozen=True)
class CrossValidation:
    """What `cv` found. Scores are those of each fold's best round."""

    models: tuple[Model, ...]

    @property
    def scores(self) -> dict[str, list[float]]:
        """For each metric, each fold's score."""
        names = self.models[0].history[VALID]
        return {
            name: [model.history[VALID][name][model.best_iteration - 1] for model in self.models]
            for name in names
        }

    @property
    def mean(self) -> dict[str, float]:
        return {name: statistics.fmean(scores) for name, scores in self.scores.items()}

    @property
    def std(self) -> dict[str, float]:
        return {name: float(np.std(scores)) for name, scores in self.scores.items()}

    @property
    def best_iterations(self) -> list[int]:
        return [model.best_iteration for model in self.models]


def cv(
    data: Any,
    target: str | None = None,
    *,
    folds: int = 5,
    strategy: str = "auto",
    client: Any = None,
    **parameters: Any,
) -> CrossValidation:
    """Cross-validate. The data is read and binned once, and each fold stops early by itself.

    `strategy` is "plain", "stratified", "grouped" (by the column `group`) or "time" (by the column `time`, else
    in the order of the rows). The default goes by `time`, else `group`, else the classes. Other parameters are
    those of `train`.
    """
    if "valid" in parameters or parameters.get("valid_where") is not None:
        raise ParameterError("cv holds out each fold in turn, so it takes no valid or valid_where.")
    folding = CvParams(folds=folds, strategy=strategy)
    if not isinstance(data, Prepared) and parameters.get("init_model") is None:  # Before any row is read.
        check_groups(folding.strategy, parameters.get("group"))
    with _fitting(data, target, 0.5, client, parameters, "fold-1") as (preparation, job, earlier, display):
        fit = Fit(preparation, job, display)
        fit.write_pages()
        time, seed = preparation.columns.time, job.params.random_state
        order = choose_row_order(folding.strategy, time, fit.target, seed)
        holdouts = make_folds(preparation.runner, order, folding.folds, preparation.source.rows, VALID)
        models = []
        for number, holdout in enumerate(holdouts, 1):
            checkpoints = job.checkpoints and job.checkpoints.within(f"fold-{number}")
            saved = checkpoints.load() if checkpoints and number > 1 else earlier.saved
            models.append(Model(fit.run(holdout, checkpoints, saved, f"Fold {number}")))
    return CrossValidation(tuple(models))

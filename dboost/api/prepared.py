"""`dboost.prepare`."""

import threading
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

from dboost.api.earlier import EarlierFits
from dboost.api.model import Path
from dboost.api.open_tables import OpenTables
from dboost.api.planning import Fitting, Targets, plan
from dboost.api.progress import Display
from dboost.api.selection import Selection
from dboost.errors import ParameterError
from dboost.learning.objectives import more_labels_of
from dboost.params import (
    GROUPS,
    ColumnParams,
    RowParams,
    RuntimeParams,
    TreeParams,
    ValidRowParams,
    split_keywords,
)
from dboost.runtime.session import Session
from dboost.storage.kept import KeptFolder
from dboost.storage.outputs.files import output_location
from dboost.training.dataset.schema import assign_roles
from dboost.training.driver import inheritance
from dboost.training.driver.fit import Fit
from dboost.training.driver.narrowed import narrowed
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.source import Source


class Prepared:
    """Binned data that `train` and `cv` take in place of data. It holds its pages until it is closed."""

    def __init__(
        self,
        session: Session,
        data: Preparation,
        implied: Mapping[str, Any],
        given: Collection[str],
        held_out: Source | None,
    ) -> None:
        self._given, self._held_out = frozenset(given), held_out
        self._session, self._data, self._implied = session, data, implied
        self._turns, self._in_use = threading.RLock(), False
        self._tables = OpenTables(session, [*data.roles.inputs, *data.roles.target.columns])
        data.validation.outlast_a_fit = True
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
        self, valid: Any, parameters: Mapping[str, Any], subfolder: str | None, started: float
    ) -> Iterator[Fitting]:
        """Plan a fit on this data, and hold the data for it. Fits on the same pages take turns."""
        if not self.close.alive:
            raise ParameterError("The prepared data has been closed.")
        columns, _, continuing, _, runtime, rows, held = split_keywords(parameters, *GROUPS, also=("valid",))
        settled = vars(self._data.columns) | vars(replace(self._session.runtime, progress=runtime.progress))
        settled |= self._data.selection
        for name, value in (vars(columns) | vars(runtime) | vars(rows) | vars(held)).items():
            if name in parameters and name not in ("features", "exclude") and value != settled[name]:
                raise ParameterError(f"{name} was settled by prepare. Prepare the data again to change it.")
        chosen = dict(self._implied)
        if "quantile" in parameters:
            del chosen["objective"]
        earlier = EarlierFits.load(continuing, self._session.runtime.storage_options, subfolder)
        features = columns.features
        if earlier.initial and "features" not in {*self._given, *parameters}:
            inherited = earlier.columns({}).features
            features = inherited if self._data.roles.inputs.keys() >= set(inherited) else ()
        data = narrowed(self._data, features, columns.exclude)
        if earlier.initial and not earlier.saved:
            inheritance.check_prepared_columns(
                earlier.initial, data.columns, data.roles, {*self._given, *parameters}
            )
        display = Display(runtime.progress if "progress" in parameters else self._session.runtime.progress)
        with self._turns:
            if self._in_use:  # Only the thread whose turn it is gets here.
                raise ParameterError("The prepared data is in use by the fit that runs this callback.")
            self._in_use = True
            try:
                valid = self._held_out if valid is None else self._tables.open(valid)
                job = plan(
                    self._session, data.source, data.roles, valid, {**chosen, **parameters}, earlier, started
                )
                data.validation.keep_only(job.validation)
                yield Fitting(data, job, earlier, display, self._session, chosen)
            finally:
                self._in_use = False


def prepare(
    data: Any,
    target: Targets = None,
    *,
    objective: Any = "auto",
    calendar: Any = None,
    keep: Path | None = None,
    client: Any = None,
    **parameters: Any,
) -> Prepared:
    """Read and bin data once, for many calls of `train`, `cv` and `tune`.

    Takes the parameters of `train` for rows, columns and running. `objective` and `calendar` are the defaults of
    its fits. Close the result, or use it in a `with` block.
    With `keep`, a folder that all workers can see, the bins are stored there, and the same call in any later
    process takes them from there unless the data has changed.
    """
    columns, runtime, *_ = split_keywords(
        {"target": target, **parameters},
        ColumnParams,
        RuntimeParams,
        RowParams,
        ValidRowParams,
        also=("objective", "calendar", "keep", "client"),
    )
    implied = {"objective": objective} | ({} if calendar is None else {"calendar": calendar})
    with ExitStack() as on_error:
        session, display = on_error.enter_context(Session(client, runtime)), Display(runtime.progress)
        opened = Selection(parameters).open(data, session.open)
        source, held_out = opened.rows(session), opened.held_out(session)
        more_labels = more_labels_of(TreeParams(objective=objective))
        roles = assign_roles(source, columns, more_labels)
        job = plan(session, source, roles, None, implied, EarlierFits(), time.monotonic())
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
    return Prepared(session, preparation, implied, ["target", *parameters], held_out)

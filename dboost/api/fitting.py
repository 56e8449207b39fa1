"""What `train`, `cv` and `tune` begin with: opening the data, or taking prepared data, and planning a fit."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from dboost.api.earlier import EarlierFits
from dboost.api.planning import Fitting, Targets, plan
from dboost.api.prepared import Prepared
from dboost.api.progress import Display
from dboost.api.selection import OpenData, Selection
from dboost.api.signals import catching_sigterm
from dboost.errors import ParameterError
from dboost.params import GROUPS, split_keywords
from dboost.runtime.session import Session
from dboost.training.dataset.schema import assign_roles
from dboost.training.driver import inheritance
from dboost.training.driver.preparation import Preparation


@contextmanager
def open_fitting(
    data: Any,
    target: Targets,
    valid: Any,
    client: Any,
    parameters: Mapping[str, Any],
    subfolder: str | None = None,
) -> Iterator[Fitting]:
    started = time.monotonic()
    parameters = parameters if target is None else {"target": target, **parameters}
    signals = catching_sigterm() if parameters.get("checkpoint") is not None else nullcontext()
    if isinstance(data, Prepared):
        with signals, data.fitting(valid, parameters, subfolder, started) as fitting:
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
            job = plan(session, source, roles, valid, parameters, earlier, started)
            runner = session.runner
        preparation = Preparation(runner, source, columns, roles, display, runtime.device, opened.record)
        yield Fitting(preparation, job, earlier, display, session)

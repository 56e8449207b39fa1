"""All that decides a model, by which a checkpoint is matched to its job."""

import hashlib
import json
from collections.abc import Mapping

from dboost.learning.objectives.base import Objective
from dboost.model.document import to_document
from dboost.model.ensemble import Ensemble
from dboost.params import MonitorParams, TreeParams
from dboost.training.dataset.summaries import Summary
from dboost.training.driver.checkpoints import OWN_SETTINGS
from dboost.training.driver.preparation import Preparation
from dboost.training.driver.settings_digest import settings_digest
from dboost.training.protocol.fit_spec import FitSpec


def plain_parameters(params: TreeParams, objective: Objective) -> dict[str, object]:
    """Return the parameters as the JSON values that a model file stores."""
    plain: dict[str, object] = json.loads(json.dumps(vars(params) | {"objective": objective.name}))
    return plain


def identify(
    data: Preparation,
    spec: FitSpec,
    monitor: MonitorParams,
    initial: Ensemble | None,
    summaries: Mapping[str, Summary],
) -> dict[str, object]:
    """Describe everything that decides the model, as JSON values under names that an error message can show."""
    roles = ("target", "weight", "offset", "group", "time", "event", "max_bins")
    own = [x for x in (spec.params.objective, *monitor.eval_metric[:1]) if not isinstance(x, str)]
    identity: dict[str, object] = {
        **{name: text for name in ("where", "valid_where") if (text := data.selection[name])},
        **{role: getattr(data.columns, role) for role in roles},
        **({"target": data.roles.target.names} if data.roles.target.more_targets else {}),
        **plain_parameters(spec.params, spec.objective),
        "early_stopping_rounds": monitor.early_stopping_rounds,
        **({"min_delta": monitor.min_delta} if monitor.min_delta else {}),
        "eval_metric": {name: [metric.name for metric in metrics] for name, metrics in spec.metrics.items()},
        "valid": spec.holdout and spec.holdout.description,
        "the init_model": initial and _rounds_digest(initial),
        OWN_SETTINGS: settings_digest(*own) if own else None,
        "the set of categorical columns": sorted(data.roles.categorical),
    }
    datasets = {"training": (data.labels, data.checksums)}
    datasets |= {repr(name): (found.labels, found.checksums) for name, found in summaries.items()}
    for name, (labels, checksums) in datasets.items():
        identity[f"number of rows in the {name} data"] = labels.rows
        identity |= {
            f"the column {column!r} of the {name} data": x % 2**64 for column, x in checksums.items()
        }
    return identity


def _rounds_digest(model: Ensemble) -> str:
    return hashlib.sha256(json.dumps(to_document(model)["rounds"]).encode()).hexdigest()

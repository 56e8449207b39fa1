"""Making a model of a fit's rounds and of those that it continues."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dboost.kernels.jit import Array
from dboost.model.concatenation import join
from dboost.model.encodings import Encoding
from dboost.model.ensemble import Ensemble, History, Target
from dboost.model.input_types import InputType
from dboost.model.origin import Origin
from dboost.training.driver.identity import plain_parameters
from dboost.training.driver.inheritance import setup_of
from dboost.training.driver.loop import RoundLog
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.fit_spec import FitSpec


@dataclass(frozen=True)
class ModelAssembler:
    data: Preparation
    spec: FitSpec
    target: Target
    derived: tuple[str, ...]
    initial: Ensemble | None
    resumed: Ensemble | None
    """The checkpoint's model, which includes the rounds of `initial`."""
    base_score: Array
    encodings: tuple[Encoding, ...]
    """The features that the new trees split on."""

    def assemble(self, log: RoundLog) -> Ensemble:
        data, initial, earlier = self.data, self.initial, self.resumed or self.initial
        done = initial.best_iteration if initial else 0
        runs = [(earlier.encodings, earlier.rounds[: None if self.resumed else done])] if earlier else []
        grown = tuple(made.trees for made in log.rounds if made.trees)
        encodings, rounds = join(*runs, (self.encodings, grown))
        inputs = {**(initial.inputs if initial else {}), **data.roles.inputs}
        setup = setup_of(data.roles, data.columns, inputs)
        setup |= {"derived": list(self.derived), "penalty_scale": self.spec.penalty_scale}
        samples = [*(self.resumed.samples if self.resumed else ()), *(made.sample for made in log.rounds)]
        if listed := [list(sample) for sample in dict.fromkeys(samples) if sample]:
            setup["samples"] = listed
        parameters = plain_parameters(self.spec.params, self.spec.objective)
        return Ensemble(
            inputs=inputs,
            encodings=encodings,
            target=self.target,
            link=self.spec.objective.link,
            base_score=self.base_score,
            rounds=rounds,
            best_iteration=done + log.best,
            history=_join_histories(initial.history if initial else {}, done, log),
            parameters=parameters | {"max_bins": data.columns.max_bins},
            origin=Origin.of(data.labels.rows, data.checksums, data.selection),
            setup=setup,
            input_types=_join_types((initial and initial.input_types) or {}, data.roles.input_types),
        )


def _join_types(earlier: Mapping[str, InputType], own: Mapping[str, InputType]) -> dict[str, InputType]:
    """The latest types hold, but so does what an imported model's trees need of a column."""
    joined = {**earlier, **own}
    for name, x in earlier.items():
        joined[name] = replace(joined[name], absent_is_missing=x.absent_is_missing, holds_codes=x.holds_codes)
    return joined


def _join_histories(earlier: History, rounds: int, log: RoundLog) -> History:
    """Join the two fits' metrics. Those that the earlier model lacks are NaN, except as this fit measured them."""
    joined = {
        dataset: {
            name: [*earlier.get(dataset, {}).get(name, []), *[math.nan] * rounds][:rounds] + values
            for name, values in metrics.items()
        }
        for dataset, metrics in log.history.items()
    }
    for dataset, named in (log.start or {}).items():
        for name, value in named.items():
            joined[dataset][name][rounds - 1] = value
    return joined

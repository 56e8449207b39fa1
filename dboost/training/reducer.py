"""What runs beside the scheduler: the decisions that need every shard's reply."""

from collections.abc import Callable
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.binning import category_thresholds, choose_thresholds, choose_vocabulary
from dboost.model.encodings import Categories, Numbers
from dboost.training.booster import Booster, Round, Shards
from dboost.training.labels import LabelSummary
from dboost.training.layout import BinnedFeature
from dboost.training.messages import Request, Summarise
from dboost.training.source import Source
from dboost.training.specs import FitSpec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Findings(NamedTuple):
    labels: LabelSummary
    features: list[BinnedFeature]
    cardinalities: dict[str, int]


class Reducer:
    """One job's. `memory` is the bytes that it may keep in histograms."""

    def __init__(self, shards: Shards, memory: int) -> None:
        self._shards, self._memory = shards, memory
        self._booster: Booster | None = None

    def ask(self, request: Request[Result]) -> Result:
        return self._shards.ask(request)

    def choose_bins(self, request: Summarise, max_bins: int) -> Findings:
        summary, survey = self.ask(request), request.survey
        samples = sorted(summary.samples, key=lambda sample: sample.first_row)
        weights = np.concatenate([sample.weights for sample in samples]) if survey.target.weight else None
        features = []
        for index, (name, categorical) in enumerate(survey.categorical.items()):
            cells, distinct = (
                np.concatenate([sample.cells[index] for sample in samples]),
                summary.distinct[name],
            )
            if categorical:
                vocabulary = choose_vocabulary(cells, distinct, max_bins - 1)
                features.append(
                    BinnedFeature(Categories((name,), vocabulary), category_thresholds(vocabulary))
                )
            else:
                thresholds = choose_thresholds(cells.view(np.float64), weights, distinct.values, max_bins - 1)
                features.append(BinnedFeature(Numbers((name,)), thresholds))
        return Findings(
            summary.labels, features, {name: found.count for name, found in summary.distinct.items()}
        )

    def begin(self, spec: FitSpec) -> Array:
        """Returns the base score."""
        self._booster = None  # Frees the last fit's histograms first.
        self._booster = Booster(spec, self._shards, self._memory)
        return self._booster.base_score

    def boost(self, number: int) -> Round:
        assert self._booster is not None
        return self._booster.boost(number)


class Runner(Protocol):
    """The caller's handle on one job's shards and reducer, wherever they run."""

    def place(self, dataset: str, source: Source) -> None:
        """Deal a dataset's rows out to the shards."""

    def run(
        self,
        step: Callable[Concatenate[Reducer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call a method of the reducer."""

    def rows_read(self) -> int:
        """How many rows the shards have read from sources so far. Any thread may ask at any time."""

    def close(self) -> None: ...

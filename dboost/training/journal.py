"""The requests that rebuild any rows, from their source, to the state that all others are in."""

from dataclasses import replace
from typing import Any

from dboost.training import messages
from dboost.training.categories import requests as categories
from dboost.training.messages import Request
from dboost.training.specs import Opening, Update

_ROUNDS_AT_ONCE = 32
_CHANGE_THE_FIT = (
    messages.TakeScores,
    messages.Add,
    categories.AssignFolds,
    categories.EncodeCategories,
    categories.AddFeatures,
    messages.BinAgain,
    messages.DrawSample,
)


class Journal:
    """Finished rounds shrink to their trees, and only the open round keeps its passes, without histograms."""

    def __init__(self) -> None:
        self._pages: list[messages.Bin] = []
        self._fit: list[Request[Any]] = []
        self._round: list[Request[Any]] = []

    @property
    def requests(self) -> list[Request[Any]]:
        return [*self._pages, *self._fit, *self._round]

    def record(self, request: Request[Any]) -> None:
        """Take note of a request that every shard has answered."""
        match request:
            case messages.Bin():
                self._pages.append(request)
            case messages.Forget(dataset):
                self._pages = [made for made in self._pages if made.dataset != dataset]
                self._fit, self._round = [], []
            case messages.Begin():
                self._fit, self._round = [request], []
            case messages.Advance(update, finished, opening):
                if update is not None:
                    self._add(update)
                self._round = [messages.Advance(None, finished, Opening(opening.number))] if opening else []
            case messages.Resample(opening):
                self._round.append(replace(request, opening=Opening(opening.number)))
            case messages.Weigh():
                self._fit = [step for step in self._fit if not isinstance(step, messages.DrawSample)]
                self._round = []
            case messages.Descend(routing):
                self._round.append(messages.Descend(routing, None))
            case _ if isinstance(request, _CHANGE_THE_FIT):
                self._fit.append(request)

    def _add(self, update: Update) -> None:
        last = self._fit[-1]
        if isinstance(last, messages.Add) and not last.is_base_score and len(last.updates) < _ROUNDS_AT_ONCE:
            self._fit[-1] = messages.Add([*last.updates, update])
        else:
            self._fit.append(messages.Add([update]))

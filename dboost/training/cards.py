"""Opening each shard's card, and checking that it gives the CPU's bits."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from dboost.cuda import cupy_card
from dboost.cuda.card import Card
from dboost.errors import DeviceError
from dboost.learning.objectives.classification import Multiclass
from dboost.learning.quantisation import MANY_ROWS
from dboost.learning.scratch import Scratch
from dboost.model.encodings import Numbers
from dboost.model.ensemble import Target
from dboost.params import TreeParams
from dboost.training.dataset.sketch import Sketch
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Journal, Request, Shards
from dboost.training.protocol.resources import Resources, Result
from dboost.training.reducer.booster import Booster, FitPlan
from dboost.training.target_encoding.encoder import CategoryColumns
from dboost.training.worker.backends import block_binner
from dboost.training.worker.backends.dense import DenseBackend
from dboost.training.worker.fit import PageSet
from dboost.training.worker.shard import Shard

logger = logging.getLogger("dboost")

_ROWS, _FEATURES, _CLASSES = 1000, 3, 3
_PARAMS = TreeParams(max_depth=2, subsample=0.8, colsample_bynode=1.0, threshold_tolerance=6.0)


class OpenedCards(NamedTuple):
    cards: int
    problems: list[str]


def _comes_first(journal: Journal, request: "OpenCard") -> None:
    journal.setup = [request]


@dataclass(frozen=True)
class OpenCard(Request[OpenedCards], replay=_comes_first):
    """Gives each shard its card. One that has none, or a faulty one, works on its CPU for the rest of the job."""

    def answer(self, shard: Shard) -> OpenedCards:
        resources = shard.resources
        if resources.card is None and resources.card_problem is None:
            try:
                resources.card = checked(cupy_card.open_card(), resources)
            except DeviceError as error:
                resources.card_problem = str(error)
        return OpenedCards(0, [resources.card_problem]) if resources.card_problem else OpenedCards(1, [])


def open_cards(shards: Shards) -> None:
    """Raise unless some shard has a card."""
    cards, problems = shards.ask(OpenCard())
    if not cards:
        raise DeviceError(problems[0])
    for problem in dict.fromkeys(problems):
        logger.warning("Some workers train on their CPU. %s", problem)


def checked(card: Card, resources: Resources) -> Card:
    """Grow a round on a small page with the card and with the CPU, and refuse the card if one bit differs."""
    try:
        expected = _small_fits(resources)
        resources.card = card
        if _small_fits(resources) != expected:
            raise DeviceError("The card gave other bits than the CPU on a small test, so it is not used.")
    finally:
        resources.card = None
    return card


@dataclass(frozen=True)
class _OneShard:
    shard: Shard

    def ask(self, request: Request[Result]) -> Result:
        return cast(Result, request.answer(self.shard))

    def joins(self) -> int:
        return 1


def _small_fits(resources: Resources) -> list[Any]:
    """Return the trees, losses and scores of a fit in plain precision and of one in coarse."""
    thresholds = np.linspace(-2, 2, 50)
    layout = BinLayout([BinnedFeature(Numbers((f"x{i}",)), thresholds) for i in range(_FEATURES)])
    spec = FitSpec(_PARAMS, Multiclass(_CLASSES), layout, _ROWS, None, 1.0, 1.0, False, 0.0, None, {})
    sketch, no_categories = Sketch(Target("y"), {}, _ROWS, 256), CategoryColumns({}, 256, False, [], None)
    results: list[Any] = []
    with closing(Shard(resources)) as shard:
        shard.page_sets[TRAIN] = _small_page(layout, resources)
        for rows in (_ROWS, MANY_ROWS):
            plan = FitPlan(replace(spec, rows=rows), sketch, no_categories, {})
            grown = Booster(_OneShard(shard), 2**20, 1, plan, None).boost(is_last=True)
            results += [[tree.nodes.tobytes() for tree in grown.trees], grown.metrics]
            results += [state.scores.load(Scratch()).tobytes() for state in shard.fit.backends[TRAIN].states]
    return results


def _small_page(layout: BinLayout, resources: Resources) -> PageSet:
    random, store = np.random.default_rng(0), resources.new_store()
    values = random.normal(size=(_FEATURES, _ROWS))
    labels = (values + random.normal(size=values.shape)).argmax(axis=0)
    values[0, ::7] = np.nan
    thresholds = np.full((_FEATURES, 256), np.inf)
    thresholds[:, :50] = [feature.thresholds for feature in layout.features]
    cells = np.empty((_ROWS, _FEATURES), np.uint8)
    block_binner(resources)(values, np.arange(_FEATURES), thresholds, cells, 0)
    arrays = {"bins": layout.tile(cells, np.empty((layout.tiles, _ROWS, layout.width), np.uint8))}
    arrays |= {"labels": labels[None] * 1.0, "offset": random.normal(size=_ROWS)}
    stored = {name: store.allocate(name, array.shape, array.dtype) for name, array in arrays.items()}
    for name, array in arrays.items():
        stored[name].save(array)
    return PageSet([Page(range(_ROWS), _ROWS, stored)], store, DenseBackend)

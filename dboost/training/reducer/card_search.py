"""Searching for splits on the card that has filled the histograms, so that they never leave it."""

import numpy as np

from dboost.cuda.card import Buffer, Card, CardHistograms
from dboost.cuda.search import SCORE_FIELDS, Searching, choose_splits, search_features
from dboost.kernels.feature_choice import FeatureChoice
from dboost.kernels.jit import Array
from dboost.kernels.levels import list_searches
from dboost.kernels.splitting import NODE, SplitParams
from dboost.training.protocol.bin_layout import BinLayout


class CardSearch:
    def __init__(self, layout: BinLayout, slots: int, card: Card) -> None:
        self._stream, self._tables, self._candidates = card.stream, Buffer(card), Buffer(card)
        self._kept = card.allocate(max(1, slots) * layout.histogram_bytes)

    def find(
        self,
        nodes: Array,
        fills: Array,
        histograms: CardHistograms,
        features: Array,
        choice: FeatureChoice,
        rules: SplitParams,
    ) -> Array:
        count, stream = len(fills), self._stream
        found, allowed = np.zeros((count, 1, 2), NODE), np.zeros((count, 2, len(features)), bool)
        list_searches(nodes, fills, choice, found, allowed)
        candidates, scores = self._candidates.reserve(
            2 * allowed.size * NODE.itemsize, 8 * SCORE_FIELDS * allowed.size
        )
        fills_at, found_at, allowed_at, features_at = self._tables.put(fills, found, allowed, features)
        inputs = histograms.memory.ptr, fills_at, found_at, allowed_at, features_at, len(features)
        job = Searching(*inputs, self._kept.ptr, candidates, scores, rules)
        stream.launch(search_features, (len(features), count), job)
        stream.launch(choose_splits, (count, 2), job)
        stream.download(found, found_at)
        stream.wait()
        return found

"""Going on from a checkpoint or model of the first release, whose statistics were made by other rules.

Scoring the training rows with the model's own tables would show each row its label. So the tables are computed
again, fold by fold, and the fit goes on with these features in place of new ones.
"""

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.binning import choose_thresholds
from dboost.learning.quantisation import Noise, Scales
from dboost.model.encodings import Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.requests import Shards
from dboost.training.target_encoding.effects import SMOOTHINGS
from dboost.training.target_encoding.folds import RandomFolds
from dboost.training.target_encoding.requests import EncodeCategories, TallyCategories
from dboost.training.target_encoding.tallies import CategoryTally, bins_of

_BINS = 64


def recover_statistics(
    shards: Shards, model: Ensemble, scales: Scales, noise: Noise, block_size: int
) -> dict[tuple[str, ...], list[BinnedFeature]]:
    """Encode those of the model's statistics that came from these rows. Returns them by their names."""
    splits, made = np.concatenate([tree.splits for trees in model.rounds for tree in trees]), {}
    for feature, stored in enumerate(model.encodings):
        if not isinstance(stored, Statistic):
            continue
        name, used = (str(feature), *stored.columns), splits["threshold"][splits["feature"] == feature]
        evenly = choose_thresholds(stored.values[:block_size].astype(np.float64), None, np.empty(0), _BINS)
        thresholds = np.union1d(used, evenly)
        for start in range(0, len(stored.values), block_size):
            block = Vocabulary(stored.vocabulary.keys[start : start + block_size])
            request = TallyCategories(stored.columns, block, RandomFolds(), None, scales)
            tally = CategoryTally.of(request, shards.ask(request), None, noise)
            if (table := _table_of(tally, stored.meaning, stored.values[start : start + block_size])) is None:
                break
            bins, if_new = bins_of(thresholds, table[..., None]), bins_of(thresholds, np.zeros(1))
            shards.ask(EncodeCategories(name, stored.columns, block, RandomFolds(), bins, if_new, 0.0))
        else:
            made[name] = [BinnedFeature(stored, thresholds)]
    return made


def _table_of(tally: CategoryTally, meaning: str, values: Array) -> Array | None:
    """Return the statistic by fold, under the smoothing that gives the stored values, or None if none does.

    In a model of the first release, a pair of columns counts as one plain category.
    """
    output = 0 if meaning == "count" else int(meaning.rpartition(" ")[2])
    for rows in SMOOTHINGS:
        table = tally.statistics({output: rows * tally.noise.hessian}, tally.counts.sum(axis=0)).get(meaning)
        if table is not None and np.allclose(table[:, -1], values, rtol=1e-5, atol=1e-6):
            return table
    return None

"""The search finds the best split there is, however the reducer's threads and memory divide the work."""

import numpy as np
import pytest

import dboost
from dboost.kernels.feature_choice import keep_share
from dboost.kernels.hashing import mix_each
from dboost.kernels.jit import kernel
from dboost.kernels.splitting import _to_float
from dboost.runtime import local
from dboost.training.reducer import histogram_pool
from tests.settings import ONE_STUMP, SAMPLED
from tests.tables import features_and, table_of


def stored(model):
    return [tree.nodes.tobytes() for tree in model.ensemble.trees]


@pytest.mark.parametrize("penalty", [0.0, 3.0])
@pytest.mark.parametrize("seed", range(4))
def test_a_stump_has_the_greatest_gain_of_any_split(seed, penalty):
    random = np.random.default_rng(seed)
    features, labels = random.integers(0, 40, (300, 30)) * 1.0, random.standard_t(2, 300)
    features[random.random(features.shape) < 0.1] = np.nan
    errors, gains = labels - labels.mean(), []
    for column in features.T:
        for threshold in range(40):
            for left in column <= threshold, ~(column > threshold):
                if 10 <= left.sum() <= 290:
                    gains.append(sum(errors[x].sum() ** 2 / (x.sum() + penalty) for x in (left, ~left)))
    settings = ONE_STUMP | {"min_samples_leaf": 10, "reg_lambda": penalty}
    (tree,) = dboost.train(table_of(features, y=labels), "y", **settings).ensemble.trees
    assert tree.nodes["gain"][0] == pytest.approx(max(gains), rel=1e-5)


@pytest.mark.parametrize(
    "growth", [{"max_depth": 5}, {"max_depth": None, "max_leaves": 12, "prune": True}], ids=str
)
@pytest.mark.parametrize("target", ["amount", "grade"])
def test_threads_and_slots_change_no_tree(target, growth, table, monkeypatch):
    table = table.append_column("twin", table["level"])  # Of two equal features, the first must win.
    settings = SAMPLED | features_and(target) | growth | {"n_estimators": 2}
    settings["features"] = [*settings["features"], "twin"]
    expected = stored(dboost.train(table, **settings, n_threads=1))
    monkeypatch.setattr(histogram_pool, "_CELLS_PER_THREAD", 1)
    for memory in 0, 40_000, 200_000, 2**24:
        monkeypatch.setattr(local, "reducer_memory", lambda _, memory=memory: memory)
        assert stored(dboost.train(table, **settings, n_threads=5)) == expected


@pytest.mark.parametrize("histograms", [0.5, 1.5, 3, 40])
def test_the_kept_histograms_fit_the_reducers_memory(histograms, monkeypatch):
    features, pools = np.random.default_rng(0).normal(size=(600, 10)), set()
    memory, search = int(histograms * 10 * 256 * 24), histogram_pool.HistogramPool.search
    monkeypatch.setattr(local, "reducer_memory", lambda _: memory)
    monkeypatch.setattr(histogram_pool.HistogramPool, "search", lambda *x: pools.add(x[0]) or search(*x))
    dboost.train(table_of(features, y=features.sum(axis=1)), "y", n_estimators=1, max_depth=None)
    (pool,) = pools
    assert pool._search._kept.nbytes <= memory


@pytest.mark.parametrize("share", [0.01, 0.3, 0.5, 0.999])
def test_sampling_keeps_the_allowed_features_with_the_lowest_hashes(share):
    random = np.random.default_rng(0)
    for size in 1, 2, 5, 28, 1000:
        stream, allowed = random.integers(2**64, dtype=np.uint64), random.random(size) < 0.7
        keys = mix_each(np.full(size, stream), np.arange(size, dtype=np.uint64))
        candidates = sorted(np.flatnonzero(allowed), key=keys.__getitem__)
        call_keep_share(stream, allowed, share, np.empty(size, np.uint64))
        assert set(np.flatnonzero(allowed)) == set(candidates[: max(1, int(len(candidates) * share + 0.5))])


@kernel
def call_keep_share(stream, allowed, share, keys):
    keep_share(stream, allowed, share, keys)


def test_integers_become_the_nearest_floats():
    random, convert = np.random.default_rng(0), kernel(lambda value: _to_float(value))
    values = (random.integers(-(2**63), 2**63, 2000) >> random.integers(0, 64, 2000)).tolist()
    for value in [*values, 0, -1, 2**53 + 1, 2**53 + 3, 2**63 - 1, -(2**63)]:
        assert convert(value) == float(value)

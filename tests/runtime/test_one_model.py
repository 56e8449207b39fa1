"""The same rows, parameters and seed give the same bits, wherever they run and however they are stored."""

import numpy as np
import pyarrow as pa
import pytest

import dboost
from tests.disturbing import SPILLED
from tests.files import arrays_of, write_parquet, write_uneven_files, write_zarr
from tests.settings import SAMPLED
from tests.spilling import spilled_bytes
from tests.tables import FEATURES, features_and, mixed_table, table_of

ROWS = 150_000  # More than a packed histogram can count before it is flushed.

# Each entry is trained in every one of `WAYS`.
PARAMETER_SETS = {
    "squared_error": {"target": "amount", "objective": "squared_error", "weight": "weight", "reg_alpha": 0.5},
    "binary": {"target": "flag", "objective": "binary", "valid": 0.1, "eval_metric": ["auc", "log_loss"]},
    "multiclass": {"target": "grade", "objective": "multiclass", "max_bins": 32, "min_samples_leaf": 50},
    "every row, deep": {"target": "flag", "objective": "binary", "subsample": 1.0, "max_depth": 9},
}

# These take fewer rows, and `HARDEST_WAYS`. A new objective or option needs one line here.
OPTIONS = {
    "absolute_error": {"objective": "absolute_error", "weight": "weight"},
    "huber": {"objective": "huber", "offset": "weight"},
    "quantile": {"quantile": [0.1, 0.6], "valid": 0.2},
    "poisson": {"target": "count", "objective": "poisson", "offset": "noise"},
    "gamma": {"target": "weight", "objective": "gamma"},
    "tweedie": {"target": "count", "objective": "tweedie", "weight": "weight"},
    "exponential": {"target": "flag", "objective": "exponential", "scale_pos_weight": 3},
    "ndcg": {"target": "count", "objective": "lambdarank", "group": "shop", "valid": 0.2, "rebin_every": 2},
    "map": {"target": "count", "objective": "lambdarank", "group": "shop", "rank_by": "map"},
    "balanced, best-first": {"target": "grade", "class_weight": "balanced", "max_leaves": 12},
    "prune": {"prune": True, "min_split_gain": 30, "objective": "absolute_error"},
    "constraints": {"monotone_constraints": {"level": 1}, "interaction_constraints": [["level", "steps"]]},
    "rebin_every": {"target": "flag", "rebin_every": 1, "max_bins": 16},
    "forest": {"target": "grade", "boosting": "forest", "sampling": "bootstrap", "valid": 0.2},
    "gradient sampling": {"target": "grade", "sampling": "gradient", "subsample": 0.3},
    "resample_every": {
        "target": "grade",
        "sampling": "gradient",
        "subsample": 0.3,
        "resample_every": 2,
        "valid": 0.2,
    },
    "resample_every, refitted": {"objective": "absolute_error", "weight": "weight", "resample_every": 2},
    "statistics": {"target": "grade", "features": ["level", "shop", "colour"], "categorical": "shop"},
}
HARDEST_WAYS = ["spilled", "three unlike workers"]

# The client's fixture, how the table is stored, and the parameters for running.
WAYS = {
    "two threads": (None, "one file", {"n_threads": 2}),
    "spilled": (None, "uneven files", {"n_threads": 1, **SPILLED}),
    "one worker": ("one_worker", "zarr 2", {}),
    "two workers": ("two_workers", "one file", {"n_threads": 1}),
    "two workers, spilled": ("two_workers", "zarr 3", SPILLED),
    "three unlike workers": ("three_unlike_workers", "uneven files", {}),
}


def assert_same_model(model, expected, rows):
    np.testing.assert_array_equal(model.predict_raw(rows), expected.predict_raw(rows), strict=True)
    assert model.history == expected.history
    assert model.feature_importances("gain") == expected.feature_importances("gain")


@pytest.fixture(scope="module")
def long_table():
    return mixed_table(ROWS)


@pytest.fixture(scope="module")
def stored(long_table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    return {
        "one file": write_parquet(long_table, folder / "one.parquet"),
        "uneven files": write_uneven_files(long_table, folder / "uneven"),
        "zarr 2": write_zarr(arrays_of(long_table), folder / "two.zarr", 2),
        "zarr 3": write_zarr(arrays_of(long_table), folder / "three.zarr", 3),
    }


@pytest.fixture(scope="module", params=PARAMETER_SETS)
def reference(request, long_table):
    parameters = {"features": FEATURES} | SAMPLED | PARAMETER_SETS[request.param]
    return parameters, dboost.train(long_table, n_threads=1, **parameters)


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_running_gives_one_model(way, reference, stored, table, request):
    (cluster, storage, running), (parameters, expected) = WAYS[way], reference
    client = cluster and request.getfixturevalue(cluster)
    assert_same_model(dboost.train(stored[storage], client=client, **parameters, **running), expected, table)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    table = mixed_table(20_000)
    amounts = table["amount"].to_numpy()
    shops = np.random.default_rng(0).normal(200 * amounts, 200).astype(int)
    table = table.append_column("shop", pa.array(shops)).append_column("count", pa.array(abs(amounts) // 1))
    return table, write_uneven_files(table, tmp_path_factory.mktemp("short") / "uneven")


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_gives_one_model(option, short, request):
    (table, files), parameters = short, features_and("amount") | SAMPLED | OPTIONS[option]
    first = dboost.train(table, n_threads=1, **parameters)
    runs = [(parameters, first)]
    if option in ("ndcg", "statistics"):
        continuing = parameters | {"init_model": first}
        runs.append((continuing, dboost.train(table, n_threads=1, **continuing)))
    for cluster, _, running in map(WAYS.get, HARDEST_WAYS):
        client = cluster and request.getfixturevalue(cluster)
        for given, expected in runs:
            assert_same_model(dboost.train(files, client=client, **given, **running), expected, table)


@pytest.mark.parametrize(("zarr_format", "running"), [(2, {}), (3, SPILLED)])
def test_a_wide_zarr_matrix_gives_the_model_of_parquet(zarr_format, running, two_workers, tmp_path):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(20_000, 70)).astype(np.float32)
    labels = matrix[:, [0, 31, 32, 69]].sum(axis=1) > 0
    matrix[random.random(matrix.shape) < 0.05] = np.nan
    store = write_zarr({"x": matrix, "y": labels}, tmp_path / "wide.zarr", zarr_format)
    model = dboost.train(store, "y", client=two_workers, **SAMPLED, **running)

    named = table_of(matrix, y=labels).rename_columns([*model.feature_names, "y"])
    expected = dboost.train(write_parquet(named, tmp_path / "wide.parquet"), "y", n_threads=1, **SAMPLED)
    assert_same_model(model, expected, matrix)
    gains = model.feature_importances("gain")
    assert set(sorted(gains, key=gains.get)[-4:]) == {model.feature_names[i] for i in (0, 31, 32, 69)}


def test_the_order_of_columns_does_not_matter_even_to_ties(table):
    twins = table.select([*FEATURES, "amount"]).append_column("twin", table["level"])
    backwards = twins.select(twins.column_names[::-1])
    assert_same_model(*(dboost.train(data, "amount", **SAMPLED) for data in (twins, backwards)), twins)


@pytest.mark.parametrize("share", ["subsample", "colsample_bytree", "colsample_bynode"])
def test_the_seed_steers_each_kind_of_sampling(share, table):
    unsampled = SAMPLED | {"subsample": 1.0, "colsample_bytree": 1.0, "colsample_bynode": 1.0}
    first, second = (
        dboost.train(table, **features_and("amount"), **unsampled | {share: 0.5, "random_state": seed})
        for seed in (1, 2)
    )
    assert not np.array_equal(first.predict(table), second.predict(table))


@pytest.mark.parametrize("cluster", [None, "two_workers"])
@pytest.mark.parametrize("running", [{}, SPILLED], ids=["roomy", "spilled"])
def test_pages_spill_only_when_memory_is_short(running, cluster, stored, tmp_path, request):
    def measure(state):
        sizes.append(spilled_bytes(tmp_path, client))

    sizes, client = [], cluster and request.getfixturevalue(cluster)
    running = running | {"cache_dir": tmp_path, "client": client}
    dboost.train(stored["one file"], **features_and("flag"), callbacks=measure, **SAMPLED, **running)
    assert min(sizes) >= ROWS * len(FEATURES) if "memory_limit" in running else max(sizes) == 0
    assert spilled_bytes(tmp_path, client) == 0
    assert not list(tmp_path.iterdir())

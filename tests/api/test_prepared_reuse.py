"""Fits on prepared data that choose among its features, and that share their validation data."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import dboost
from dboost.storage.sources import Beside
from tests.disturbing import SPILLED, text_of
from tests.files import write_parquet
from tests.settings import SAMPLED
from tests.tables import FEATURES, features_and, mixed_table


def shops(rows, seed):
    """Two category columns have too many values for bins, and one has bins and statistics. The hour matters."""
    random, table = np.random.default_rng(seed), mixed_table(rows, seed)
    codes = {name: random.integers(0, n, rows) for name, n in {"shop": 300, "till": 280, "town": 40}.items()}
    columns = {name: table[name] for name in FEATURES} | {name: x.astype(str) for name, x in codes.items()}
    hours = random.integers(0, 24 * 60, rows)
    columns["at"] = (3600 * hours).astype("datetime64[s]")
    effects = codes["shop"] % 3 + codes["town"] % 2 + 2 * (hours % 24 > 12)
    return pa.table(columns | {"y": table["amount"].to_numpy() + effects})


@pytest.mark.parametrize("cluster", [None, "two_workers"])
def test_a_choice_of_features_gives_the_model_of_a_fresh_fit(cluster, request):
    table, valid = shops(3000, 0), shops(500, 1)
    fits = [
        {"exclude": ["level", "till"], "valid": valid},
        {"features": ["shop"], "valid": valid},
        {"features": ["town", "steps", "gappy"], "exclude": "steps", "valid": valid.drop(["at"])},
        {"exclude": "colour", "rebin_every": 2},
        {"exclude": "noise", "resample_every": 2, "valid": 0.2},
        {"valid": valid},
    ]
    running = {"client": request.getfixturevalue(cluster)} if cluster else SPILLED
    with dboost.prepare(table, "y", **running) as data:
        for given in fits[:3] if cluster else fits:
            fresh = dboost.train(table, "y", **given, **SAMPLED)
            assert text_of(dboost.train(data, **given, **SAMPLED)) == text_of(fresh)


def test_sparse_and_kept_data_can_lose_features_too(table, tmp_path):
    matrix = scipy.sparse.random(2000, 12, 0.05, "csr", random_state=0)
    sparse = Beside(matrix, {"y": matrix @ np.arange(12)})
    path = write_parquet(table, tmp_path / "table.parquet")
    for source, columns, keep, exclude in [
        (sparse, {"target": "y"}, None, "x10"),
        (path, features_and("flag"), tmp_path / "kept", "level"),
    ]:
        with dboost.prepare(source, keep=keep, **columns) as data:
            fresh = dboost.train(source, exclude=exclude, **columns, **SAMPLED)
            assert text_of(dboost.train(data, exclude=exclude, **SAMPLED)) == text_of(fresh)


def test_a_feature_that_was_not_prepared_is_refused(table):
    with dboost.prepare(table, **features_and("flag")) as data:
        with pytest.raises(dboost.ParameterError, match="left out 'id'"):
            dboost.train(data, features=["id", "level"])
        with pytest.raises(dboost.DataError, match="Did you mean 'level'"):
            dboost.train(data, exclude="levle")


@pytest.mark.parametrize("in_memory", [True, False])
def test_validation_data_is_binned_again_only_if_it_has_changed(in_memory, table, tmp_path):
    levels, valid = np.linspace(-2, 2, 500), mixed_table(500, seed=1)
    valid = valid.drop(["level"]).append_column("level", pa.array(levels))  # This shares the array's memory.

    def is_binned(given, **choice):
        model = dboost.train(data, valid=given, **choice, **SAMPLED)
        fresh = dboost.train(table, **features_and("flag"), valid=valid, **choice, **SAMPLED)
        assert model.history == fresh.history
        return "Binning valid" in model.timings

    with dboost.prepare(table, **features_and("flag")) as data:
        for name in ("first", "second"):
            given = valid if in_memory else write_parquet(valid, tmp_path / f"{name}.parquet")
            assert [is_binned(given, exclude="steps"), is_binned(given)] == [True, False]
            levels *= -1


def test_kept_validation_data_is_rebuilt_from_what_it_was(cluster, table, tmp_path):
    valid, path = mixed_table(500, seed=1), tmp_path / "valid.parquet"
    expected = text_of(dboost.train(table, **features_and("flag"), exclude="noise", valid=valid, **SAMPLED))
    with dboost.prepare(table, **features_and("flag"), client=cluster.client) as data:
        dboost.train(data, valid=write_parquet(mixed_table(300, seed=2), path), **SAMPLED)
        write_parquet(valid, path)
        cluster.resize(3)
        for is_binned in (True, False):
            cluster.resize(2 if is_binned else 1)
            model = dboost.train(data, exclude="noise", valid=path, **SAMPLED)
            assert (text_of(model), "Binning valid" in model.timings) == (expected, is_binned)

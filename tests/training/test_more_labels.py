"""An objective that reads a second label column gives what one column of their mean gives."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost


class Plain(dboost.Objective):
    name = "own"

    def differentiate(self, rows, out):
        out.gradients[0] = rows.scores[0] - rows.targets.mean(axis=0)
        out.losses[:], out.hessians[0] = out.gradients[0] ** 2, 1


class Interval(Plain):
    more_labels = ("high",)


@pytest.fixture(scope="module")
def table():
    x, z, width = np.random.default_rng(0).integers(0, 50, (3, 2000)).astype(float)
    return pa.table({"x": x, "z": z, "low": x, "high": x + 2 * (z + width), "middle": x + z + width})


TWO = {"target": "low", "objective": Interval(), "exclude": ["middle"]}
ONE = {"target": "middle", "objective": Plain(), "exclude": ["low", "high"]}
SAMPLE = {"resample_every": 2, "sampling": "gradient", "subsample": 0.5, "memory_limit": "1MiB"}


@pytest.mark.parametrize("options", [{}, SAMPLE])
def test_training_and_validation_see_both_columns(table, options):
    two, one = (dboost.train(table, **x, **options, n_estimators=5, valid=0.2) for x in (TWO, ONE))
    assert two.history == one.history
    np.testing.assert_array_equal(two.predict(table), one.predict(table))


def test_every_fold_sees_both_columns(table):
    two, one = (dboost.cv(table, **x, n_estimators=3, folds=2) for x in (TWO, ONE))
    assert two.scores == one.scores


def test_a_checkpoint_resumes_and_covers_the_second_column(table, tmp_path):
    options = TWO | {"n_estimators": 4, "checkpoint": tmp_path}
    dboost.train(table, **options, callbacks=[lambda state: state.round == 2])
    assert dboost.train(table, **options).history == dboost.train(table, **TWO, n_estimators=4).history
    with pytest.raises(dboost.ParameterError, match="'high'"):
        dboost.train(table.set_column(3, "high", table["middle"]), **options)


def test_kept_bins_of_one_label_column_are_not_taken_for_two(table, tmp_path):
    pq.write_table(table, path := tmp_path / "data.parquet")
    dboost.prepare(path, "low", exclude=["middle", "high"], keep=tmp_path / "kept").close()
    with dboost.prepare(path, **TWO, keep=tmp_path / "kept") as prepared:
        dboost.train(prepared, n_estimators=3).save(tmp_path / "kept.json")
    dboost.train(path, **TWO, n_estimators=3).save(tmp_path / "direct.json")
    kept, direct = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("kept", "direct"))
    assert kept == direct


def test_a_metric_sees_both_columns_after_loading(table, tmp_path):
    class Highest:
        name, higher_is_better, finish = "high", True, float

        def partial(self, rows):
            return int(rows.targets[1].sum())

    dboost.train(table, **TWO, n_estimators=1).save(tmp_path / "model.json")
    scores = dboost.evaluate(dboost.load(tmp_path / "model.json"), table, metrics=[Highest()])
    assert scores == {"high": table["high"].to_numpy().sum()}

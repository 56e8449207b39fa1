"""Clock times without a zone never mix with instants."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dboost

NAIVE = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=200, freq="h"), "y": np.arange(200.0)})
ZONED = NAIVE.assign(at=NAIVE["at"].dt.tz_localize("Asia/Tokyo"))


def fit(frame, **keywords):
    return dboost.train(frame, "y", n_estimators=2, **keywords)


@pytest.mark.parametrize(("trained", "other"), [(NAIVE, ZONED), (ZONED, NAIVE)], ids=["naive", "zoned"])
def test_the_other_kind_of_timestamp_is_refused(trained, other, tmp_path):
    fit(trained).save(tmp_path / "model.json")
    model = dboost.load(tmp_path / "model.json")
    other.to_csv(tmp_path / "other.csv", index=False)
    for call in (
        lambda: model.predict(other),
        lambda: model.predict(tmp_path / "other.csv"),
        lambda: model.predict(dd.from_pandas(other)),
        lambda: model.contributions(other),
        lambda: dboost.predict(model, other, tmp_path / "scores"),
        lambda: dboost.evaluate(model, other),
        lambda: fit(trained, valid=other),
        lambda: fit(other, init_model=model),
        lambda: fit(trained, init_model=model).predict(other),
    ):
        with pytest.raises(dboost.DataError, match=r"'at' had (a|no) time zone"):
            call()


def test_another_zone_and_a_column_of_missing_values_are_accepted():
    model = fit(ZONED)
    elsewhere = ZONED.assign(at=ZONED["at"].dt.tz_convert("America/Lima"))
    np.testing.assert_array_equal(model.predict(elsewhere), model.predict(ZONED))
    np.testing.assert_array_equal(
        model.predict(NAIVE.assign(at=pd.NaT)), model.predict(NAIVE.assign(at=None))
    )


def test_a_model_that_does_not_know_takes_clock_times_for_utc():
    model = dboost.Model(replace(fit(ZONED).ensemble, input_types=None))
    in_utc = ZONED.assign(at=ZONED["at"].dt.tz_convert(None))
    np.testing.assert_array_equal(model.predict(in_utc), model.predict(ZONED))

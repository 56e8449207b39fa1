"""`category_statistics` takes a list of columns through every interface."""

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dboost
from dboost.cli.commands import commands
from tests.tables import FEATURES, features_and


@pytest.mark.parametrize(("given", "recorded"), [("colour", ["colour"]), ([], False), (1, True)])
def test_the_columns_are_recorded(given, recorded, table):
    model = dboost.train(table, **features_and("amount"), n_estimators=1, category_statistics=given)
    assert model.parameters["category_statistics"] == recorded


@pytest.mark.parametrize(
    ("name", "cause"), [("color", "Did you mean 'colour'"), ("grade", "not a feature"), ("steps", "numbers")]
)
def test_a_column_that_can_have_no_statistics_is_refused(name, cause, table):
    with pytest.raises(dboost.DBoostError, match=cause):
        dboost.train(table, **features_and("amount"), category_statistics=[name])


def test_an_estimator_takes_positions(table):
    estimator = dboost.DBoostRegressor(n_estimators=1, category_statistics=[FEATURES.index("colour")])
    estimator.fit(table.select(FEATURES).to_pandas(), table["amount"].to_numpy())
    assert estimator.model_.parameters["category_statistics"] == ["colour"]


@pytest.mark.parametrize(
    ("flags", "config", "recorded"),
    [
        ("", None, True),
        ("--category-statistics grade --category-statistics colour", None, ["colour", "grade"]),
        ("--category-statistics", "false", True),
        ("--no-category-statistics", "true", False),
        ("", "false", False),
        ("", "[]", False),
        ("", '["colour"]', ["colour"]),
    ],
)
def test_flags_and_config_keys(flags, config, recorded, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(table[:100], "t.parquet")
    (tmp_path / "job.toml").write_text(f"category_statistics = {config}" if config else "")
    line = f"train t.parquet --target amount {flags} --n-estimators 1 --config job.toml --out m.json"
    CliRunner().invoke(commands, line.split(), catch_exceptions=False)
    assert dboost.load("m.json").parameters["category_statistics"] == recorded

"""Zarr stores as xarray writes them."""

import datetime as dt
import sys
from pathlib import Path

import numpy as np
import pytest

from dboost.errors import DataError
from dboost.storage.sources import open_source
from dboost.training.protocol.source import ReadLimits
from tests.storage.sources.reading import read_all

xarray = pytest.importorskip("xarray")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_table_is_decoded_and_named(tmp_path: Path, zarr_format: int) -> None:
    variables = {
        "X": (("feature", "row"), [[1, 2, 3], [4, 5, 6]]),
        "packed": ("row", [10.5, np.nan, 0.0]),
        "time": ("row", np.array(["2020-01-01", "NaT", "2020-01-03"], "M8[ns]")),
    }
    dataset = xarray.Dataset(variables, {"feature": np.array(["p", "q"], object), "row": [7, 8, 9]})
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -9999}
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"packed": packing}, consolidated=False)
    source = open_source(tmp_path)
    values = read_all(source)
    np.testing.assert_array_equal(values.pop("packed"), [10.5, np.nan, 0])
    times = [dt.datetime(2020, 1, 1), None, dt.datetime(2020, 1, 3)]
    assert values == {"p": [1, 2, 3], "q": [4, 5, 6], "row": [7, 8, 9], "time": times}
    assert [column.name for column in source.columns if column.left_out] == ["row"]


@pytest.mark.parametrize("memory", [2**10, 2**13, 2**26])
def test_a_grid_has_a_row_for_each_cell(tmp_path: Path, memory: int) -> None:
    random = np.random.default_rng(0)
    variables = {
        "rain": (("time", "lat", "lon"), random.random((5, 6, 7))),
        "height": (("lon", "lat"), random.random((7, 6))),
    }
    dataset = xarray.Dataset(variables, {"lat": np.arange(6.0)})
    dataset.to_zarr(tmp_path, encoding={"rain": {"chunks": (2, 4, 3)}}, consolidated=False)
    expected = dataset.to_dataframe(["time", "lat", "lon"]).reset_index()[["height", "lat", "rain"]]
    values = read_all(open_source(tmp_path).slice(17, 200), limits=ReadLimits(32, memory))
    assert values == expected[17:200].to_dict("list")


def test_unrelated_dimensions_are_refused(tmp_path: Path) -> None:
    xarray.Dataset({"a": ("row", [1, 2]), "b": ("other", [1, 2, 3])}).to_zarr(tmp_path, consolidated=False)
    with pytest.raises(DataError, match=r"'row': 2.*'other': 3"):
        open_source(tmp_path)


def test_a_missing_extra_gives_the_install_command(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    xarray.Dataset({"a": ("row", [1, 2])}).to_zarr(tmp_path, consolidated=False)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(DataError, match=r'pip install "\.\[xarray\]"'):
        open_source(tmp_path)

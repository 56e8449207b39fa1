"""The parts of a date are those of Python's calendar, in dboost and in an ONNX graph."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

from dboost.model.calendar_parts import PARTS
from dboost.model.encodings import CalendarPart
from dboost.model.exporting.onnx.calendar_parts import calendar_part
from dboost.model.exporting.onnx.graph import Graph
from dboost.model.zones import zone_named

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
RULES = {
    None: UTC,
    "-03:30": timezone(-timedelta(hours=3.5)),
    "America/New_York": ZoneInfo("America/New_York"),
    "Australia/Lord_Howe": ZoneInfo("Australia/Lord_Howe"),
}


def parts_in_python(second, rules):
    local = (EPOCH + timedelta(seconds=int(second))).astimezone(rules)
    day_of_leap_year = date(2000, local.month, local.day).timetuple().tm_yday
    return local.minute, 60 * local.hour + local.minute, local.weekday(), local.day, day_of_leap_year


def encoded(array, zone):
    batch, values = pa.record_batch({"at": array}), np.empty((len(PARTS), len(array)))
    for part, out in zip(PARTS, values, strict=True):
        CalendarPart(("at",), part, zone).encode(batch, out)
    return values.T


def encoded_by_onnx(seconds, zone):
    graph = Graph(["at"])
    for part in PARTS:
        value = calendar_part(graph, CalendarPart(("at",), part, zone), graph.input("at", np.float64))
        graph.output(part, value, np.float64)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return np.transpose(onnxruntime.InferenceSession(graph.serialise({}), options).run(None, {"at": seconds}))


@pytest.mark.parametrize("name", RULES)
def test_parts_are_those_of_python_also_where_the_clocks_change(name):
    zone = zone_named(name)
    years = (1901, 2099) if zone.changes else (2, 9998)
    seconds = np.random.default_rng(0).integers(*((year - 1970) * 31_556_952 for year in years), 3000)
    leap_days = [
        (datetime(year, 3, 1, tzinfo=UTC) - EPOCH).days * 86_400 for year in (1900, 2000, 2024, 2099)
    ]
    edges = np.array([0, *leap_days, *zone.changes])
    seconds = np.concatenate([seconds, edges, edges - 1])
    expected = [*(parts_in_python(second, RULES[name]) for second in seconds), [np.nan] * len(PARTS)]
    ticks = [*(1000 * seconds + 999).tolist(), None]
    np.testing.assert_array_equal(encoded(pa.array(ticks, pa.timestamp("ms", name)), zone), expected)
    np.testing.assert_array_equal(encoded_by_onnx(np.append(seconds + 0.999, np.nan), zone), expected)


def test_the_unit_and_the_zone_of_later_data_change_nothing():
    days, zone = pa.array([-400, 0, 19_782, None], pa.date32()), zone_named("America/New_York")
    for unit, name in (("s", "UTC"), ("us", "Asia/Tokyo"), ("ns", "+01:00")):
        instants = days.cast(pa.timestamp(unit)).cast(pa.timestamp(unit, name))
        np.testing.assert_array_equal(encoded(instants, zone), encoded(days, zone))


def test_the_farthest_timestamps_have_parts():
    ticks, zone = [-(2**63) + 1, 2**63 - 1], zone_named("America/New_York")
    parts = encoded(pa.array(ticks, pa.timestamp("s")), zone)
    assert (parts >= 0).all() and (parts <= [59, 1439, 6, 31, 366]).all()
    np.testing.assert_array_equal(encoded_by_onnx(np.array(ticks, float), zone), parts)

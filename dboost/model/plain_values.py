"""Single values, as JSON or Python gives them, in the plain form that encodings take.

Each reader raises `TypeError` or `ValueError` with words that complete "The feature ... must be".
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from dboost.model.input_types import InputType
from dboost.model.values import Family, Plain

_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_ISO_DURATION = re.compile(r"P(?=.)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")
_DATE = "a date, or ISO text such as '2026-03-01T09:30:00'"
_DURATION = "seconds, a timedelta, or ISO text such as '09:30:00' or 'PT1H30M'"


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA, which is not even unequal to itself."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Real | Decimal | np.generic) and bool(value != value)


def reader_for(family: Family, stored: InputType) -> Callable[[Any], Plain]:
    if family is Family.INSTANT:
        return partial(_date_seconds, stored.has_zone)
    return {Family.NUMBER: _number, Family.TEXT: _text, Family.DURATION: _duration_seconds}[family]


def _number(value: Any) -> Plain:
    if type(value) is float:
        return value
    if isinstance(value, int | np.bool_ | Integral) and not isinstance(value, np.timedelta64):
        return int(value) if -(2**63) <= int(value) < 2**64 else float(value)
    if isinstance(value, np.floating | Decimal):
        return float(value)
    return _missing(value, "a number")


def _text(value: Any) -> Plain:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value if isinstance(value, bytes) else _missing(value, "text")


def _date_seconds(has_zone: bool | None, value: Any) -> Plain:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(_DATE) from None
    elif is_missing(value):
        return None
    elif isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif type(value) is date:
        value = datetime.combine(value, time())
    if not isinstance(value, datetime):
        raise TypeError(_DATE)
    if (is_zoned := value.tzinfo is not None) == (not has_zone) and has_zone is not None:
        raise ValueError(
            "a time with an offset such as Z or +01:00, because it had a time zone in training"
            if has_zone
            else "a local time with no offset, because it had no time zone in training"
        )
    return _seconds(value - (_EPOCH_IN_UTC if is_zoned else _EPOCH))


def _duration_seconds(value: Any) -> Plain:
    if is_missing(value):
        return None
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    elif isinstance(value, str):
        value = _parse_duration(value)
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value, None) - _EPOCH
    if isinstance(value, timedelta):
        return _seconds(value)
    return float(value) if isinstance(value, Real) else _missing(value, _DURATION)


def _parse_duration(text: str) -> time | timedelta:
    if found := _ISO_DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
        return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    try:
        return time.fromisoformat(text if ":" in text else "")  # Python would take "12" for noon.
    except ValueError:
        raise ValueError(_DURATION) from None


def _seconds(span: timedelta) -> float:
    """Whole seconds are converted apart, as `numbers_of` does, so that both give the same float."""
    return span.days * 86_400 + span.seconds + span.microseconds / 10**6


def _missing(value: Any, expected: str) -> Plain:
    if not is_missing(value):
        raise TypeError(expected)
    return None

"""Names, numbers and splits in words."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

from dboost.model.calendar_parts import DAY_OF_YEAR, TIME_OF_DAY, WEEKDAY
from dboost.model.encodings import CalendarPart, Categories, Encoding, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.tree import codes_apart_from_missing, missing_goes_right
from dboost.model.values import Family

_LISTED_CATEGORIES = 6
_YEAR_3000 = 32_503_680_000
_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in str(text))


def shortened(text: object, length: int = 28) -> str:
    whole = printable(text)
    return whole if len(whole) <= length else f"{whole[: length - 1]}…"


def feature_name(ensemble: Ensemble, encoding: Encoding) -> str:
    name = " & ".join(map(printable, encoding.columns))
    if isinstance(encoding, CalendarPart):
        return f"{encoding.part} of {name}"
    if not isinstance(encoding, Statistic):
        return name
    meaning = encoding.meaning.removesuffix(" 0") if ensemble.outputs == 1 else encoding.meaning
    return f"{printable(meaning)}({name})"


def condition(ensemble: Ensemble, node: Any) -> str:
    """Describe the condition under which a split sends a row to its left child."""
    encoding = ensemble.encodings[node["feature"]]
    name, missing_right = feature_name(ensemble, encoding), missing_goes_right(node)
    if isinstance(encoding, Categories):
        # The side that missing values take also has all categories that the node never met, so name the other.
        values = encoding.vocabulary.values or range(len(encoding.vocabulary))
        listed = [printable(values[code]) for code in codes_apart_from_missing(node, len(values))]
        more = [f"{len(listed) - _LISTED_CATEGORIES} more"] * (len(listed) > _LISTED_CATEGORIES)
        relation = "in" if missing_right else "not in"
        return f"{name} {relation} {{{', '.join(listed[:_LISTED_CATEGORIES] + more)}}}"
    threshold = float(node["threshold"])
    if threshold > 1e308:
        return f"{name} is not missing"
    shown = f"{threshold:.6g}" if abs(threshold) < 1e5 else f"{threshold:.12g}"
    if isinstance(encoding, Statistic):
        return f"{name} <= {shown}"
    if isinstance(encoding, CalendarPart):
        shown = _part_in_words(encoding.part, int(threshold))
    elif ensemble.inputs[encoding.columns[0]] is Family.INSTANT and abs(threshold) < _YEAR_3000:
        shown = f"{datetime.fromtimestamp(threshold, UTC):%Y-%m-%d %H:%M:%S}"
    return f"{name} <= {shown}{'' if missing_right else ' or missing'}"


def _part_in_words(part: str, value: int) -> str:
    if part == TIME_OF_DAY:
        return f"{value // 60:02}:{value % 60:02}"
    if part == DAY_OF_YEAR:
        day = date(2000, 1, 1) + timedelta((value - 1) % 366)  # The days are numbered as in a leap year.
        return f"{day.day} {day:%B}"
    return _WEEKDAYS[value % 7] if part == WEEKDAY else str(value)

"""What the user and the model say about CSV files, which a file cannot say itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dboost.errors import ParameterError, suggestion


def _is_character(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii()


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


_CHECKS = {
    "delimiter": ("one character", _is_character),
    "escape": ("one character", _is_character),
    "decimal": ("'.' or ','", lambda value: value in (".", ",")),
    "encoding": ("an encoding's name", lambda value: isinstance(value, str)),
    "skip_rows": ("a whole number from 0", lambda value: type(value) is int and value >= 0),
    "header": ("true or false", lambda value: isinstance(value, bool)),
    "names": ("a list of names", _is_texts),
    "missing": ("a list of texts", _is_texts),
    "text": ("a list of columns", _is_texts),
}


@dataclass(frozen=True)
class Expected:
    """What a job expects of a CSV table, beyond the user's options."""

    text: frozenset[str] = frozenset()
    """Training read these columns as text. They stay text, even where every cell looks like a number."""
    keeps_empty_rows: bool = False


@dataclass(frozen=True)
class CsvOptions:
    """The user's `csv_options`. An option that is None is detected from the file."""

    delimiter: str | None = None
    escape: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    header: bool | None = None
    names: Sequence[str] = ()
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    expected: Expected = field(default_factory=Expected)

    @classmethod
    def of(cls, given: Mapping[str, Any], expected: Expected) -> "CsvOptions":
        for name, value in given.items():
            if name not in _CHECKS:
                hint = suggestion(str(name), _CHECKS) or f" It takes {', '.join(_CHECKS)}."
                raise ParameterError(f"csv_options has no key {name!r}.{hint}")
            wanted, accepts = _CHECKS[name]
            if not accepts(value):
                raise ParameterError(f"{name!r} in csv_options must be {wanted}, not {value!r}.")
        implied: dict[str, Any] = {"header": False} if given.get("names") else {}
        return cls(**{**implied, **given}, expected=expected)

    def is_text(self, column: str) -> bool:
        return column in self.text or column in self.expected.text


def setting(**options: Any) -> str:
    """Spell these options as an error message suggests them."""
    return f"csv_options {json.dumps(options, ensure_ascii=False)}"

"""What the user and the model say about CSV files, which a file cannot say itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyarrow import csv

from dboost.errors import ParameterError, suggestion
from dboost.model.encodings import Categories, Statistic, combine_keys
from dboost.model.ensemble import Ensemble
from dboost.model.values import Family, keys_of
from dboost.storage.sources.core.buffers import from_texts

USUAL_MISSING = [text for text in csv.ConvertOptions().null_values if text]


def _is_character(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii()


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


_CHECKS = {
    "delimiter": ("one character", _is_character),
    "escape": ("one character", _is_character),
    "decimal": ("'.' or ','", lambda value: value in (".", ",")),
    "date_order": ("'dmy' or 'mdy'", lambda value: value in ("dmy", "mdy")),
    "encoding": ("an encoding's name", lambda value: isinstance(value, str)),
    "skip_rows": ("a whole number from 0", lambda value: type(value) is int and value >= 0),
    "header": ("true or false", lambda value: isinstance(value, bool)),
    "names": ("a list of names", _is_texts),
    "missing": ("a list of texts", _is_texts),
    "text": ("a list of columns", _is_texts),
}


@dataclass(frozen=True)
class Expected:
    """What a job expects of cells and partition folders, which are text until something gives them a type."""

    families: Mapping[str, Family] = field(default_factory=dict)
    """Training read the columns as these. Text stays text, even where every cell looks like a number."""
    categories: frozenset[tuple[str, str]] = frozenset()
    """Each pair is a column and a category of the model's, such as NA, that would otherwise be missing."""
    keeps_empty_rows: bool = False

    @classmethod
    def of(cls, ensemble: Ensemble, keeps_empty_rows: bool = True) -> "Expected":
        families, known = dict(ensemble.inputs), list[tuple[str, str]]()
        if (classes := ensemble.classes) is not None and isinstance(classes[0], str):
            families[ensemble.target.column] = Family.TEXT
            known += [(ensemble.target.column, name) for name in classes if name in USUAL_MISSING]
        for x in ensemble.encodings:
            if isinstance(x, Categories | Statistic) and families[x.columns[0]] is Family.TEXT:
                keys = keys_of(from_texts(USUAL_MISSING))
                keys = keys if isinstance(x, Categories) else combine_keys([keys])
                codes = (getattr(x, "known", None) or x.vocabulary).codes(keys)
                known += [
                    (x.columns[0], text) for text, code in zip(USUAL_MISSING, codes, strict=True) if code >= 0
                ]
        return cls(families, frozenset(known), keeps_empty_rows)


@dataclass(frozen=True)
class CsvOptions:
    """The user's `csv_options`. An option that is None is detected from the file."""

    delimiter: str | None = None
    escape: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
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
        return column in self.text or self.expected.families.get(column) is Family.TEXT

    def missing_in(self, column: str = "") -> list[str]:
        usual = (text for text in USUAL_MISSING if (column, text) not in self.expected.categories)
        return ["", *(self.missing or usual)]


def setting(**options: Any) -> str:
    """Spell these options as an error message suggests them."""
    return f"csv_options {json.dumps(options, ensure_ascii=False)}"

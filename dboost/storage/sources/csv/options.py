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

USUAL_MISSING = tuple(csv.ConvertOptions().null_values)
_WORDS = [text for text in USUAL_MISSING if text]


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
    categories: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The model knows these texts, such as NA, as categories of a column, so they are not missing there."""
    keeps_empty_rows: bool = False

    @classmethod
    def of(cls, ensemble: Ensemble, keeps_empty_rows: bool) -> "Expected":
        families, categories = dict(ensemble.inputs), dict[str, frozenset[str]]()
        if (classes := ensemble.classes) is not None and isinstance(classes[0], str):
            families[ensemble.target.column] = Family.TEXT
            categories[ensemble.target.column] = frozenset(classes).intersection(_WORDS)
        for x in ensemble.encodings:
            if isinstance(x, Categories | Statistic) and [families[name] for name in x.columns] == [
                Family.TEXT
            ]:
                keys = keys_of(from_texts(_WORDS))
                if isinstance(x, Categories):
                    codes = (x.known or x.vocabulary).codes(keys)
                else:
                    codes = x.vocabulary.codes(combine_keys([keys]))
                known = frozenset(word for word, code in zip(_WORDS, codes, strict=True) if code >= 0)
                categories[x.columns[0]] = categories.get(x.columns[0], frozenset()) | known
        return cls(families, {name: known for name, known in categories.items() if known}, keeps_empty_rows)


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
        # A second quote is the standard escape, which needs no option.
        chosen = {key: value for key, value in given.items() if (key, value) != ("escape", '"')}
        return cls(**{**implied, **chosen}, expected=expected)

    def is_text(self, column: str) -> bool:
        return column in self.text or self.expected.families.get(column) is Family.TEXT

    def missing_in(self, column: str | None) -> list[str]:
        """Return the texts that mean missing in a column, or in one of which the model knows nothing."""
        known = self.expected.categories.get(column or "", ())
        return ["", *self.missing] if self.missing else [text for text in USUAL_MISSING if text not in known]

    @property
    def null_texts(self) -> list[str]:
        """These mean missing in every column. DuckDB takes none that holds a quote or the delimiter."""
        everywhere = set(self.missing_in(None)).intersection(*map(self.missing_in, self.expected.categories))
        return sorted(text for text in everywhere if not {'"', self.delimiter, self.escape} & set(text))


def setting(**options: Any) -> str:
    """Spell these options as an error message suggests them."""
    return f"csv_options {json.dumps(options, ensure_ascii=False)}"

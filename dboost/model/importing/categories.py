"""Features for another library's splits on categories, of which there can be far more than one feature holds."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.model.encodings import Categories, Encoding, Statistic, combine_keys
from dboost.model.importing.peer_model import CategorySplit, UnsupportedError
from dboost.model.values import Family, json_values, keys_of_plain
from dboost.model.vocabulary import Vocabulary

_CATEGORIES_OF_A_FEATURE, _MOST_CODES = 255, 2**22
_MOST_UNLISTED = 64  # By default, no more of XGBoost's categories go the other way than missing values.


@dataclass(frozen=True)
class Test:
    """How a node makes a split on categories."""

    encoding: Encoding
    goes_right: int
    """The bits of a tree's field of that name."""
    threshold: float = 0.0


class CategoryColumn:
    """Splits share a feature while the categories that they set apart from missing values fit it."""

    def __init__(self, name: str, values: Sequence[Any] | None, splits: Iterable[CategorySplit]) -> None:
        distinct = list(dict.fromkeys(splits))
        self._name, self.values = name, _all_codes(distinct) if values is None else list(values)
        are_texts = {isinstance(value, str) for value in self.values}
        if len(are_texts) > 1:
            raise UnsupportedError(f"both text and numbers among the categories of {name!r}")
        self.family = Family.TEXT if True in are_texts else Family.NUMBER
        self.known = Vocabulary(keys_of_plain(self.values))
        self._codes = frozenset(range(len(self.values)))
        self.tests = dict[CategorySplit, Test]()
        for codes, own in self._groups(distinct):
            self._add_feature(sorted(codes), own)

    def _apart(self, split: CategorySplit) -> frozenset[int]:
        """Return the codes that go the other way than a missing value."""
        return self._codes - split.listed if split.missing_goes_right else self._codes & split.listed

    def _groups(self, splits: Sequence[CategorySplit]) -> list[tuple[frozenset[int], list[CategorySplit]]]:
        if len(self._codes) <= _CATEGORIES_OF_A_FEATURE:
            return [(self._codes, list(splits))]
        groups = list[tuple[frozenset[int], list[CategorySplit]]]()
        for split in splits:
            apart = self._apart(split)
            fitting = (
                i for i, (x, _) in enumerate(groups) if len(x) + len(apart - x) <= _CATEGORIES_OF_A_FEATURE
            )
            if (index := next(fitting, None)) is None:
                groups.append((apart, [split]))
            else:
                groups[index] = groups[index][0] | apart, [*groups[index][1], split]
        return groups

    def _add_feature(self, codes: list[int], splits: Sequence[CategorySplit]) -> None:
        if len(codes) > _CATEGORIES_OF_A_FEATURE:
            self.tests[splits[0]] = self._membership(splits[0])
            return
        own = Vocabulary(self.known.keys[codes], tuple(self.values[code] for code in codes))
        encoding = Categories((self._name,), own, self.known if len(own) < len(self.known) else None)
        for split in splits:
            bits = sum(2 << position for position, code in enumerate(codes) if code in split.listed)
            self.tests[split] = Test(encoding, bits + split.missing_goes_right)

    def _membership(self, split: CategorySplit) -> Test:
        """Give a split that no feature of categories holds a number of its own, which is 1 if it goes right."""
        keys = combine_keys([np.append(self.known.keys, np.uint64(0))])
        sides = [*(code in split.listed for code in range(len(self.values))), split.missing_goes_right]
        categories = json.dumps([[*json_values(self.values), None]])
        encoding = Statistic((self._name,), Vocabulary(keys), np.array(sides, np.float32), "side", categories)
        return Test(encoding, 0, 0.5)


def _all_codes(splits: Iterable[CategorySplit]) -> list[Any]:
    """The file does not say how many codes there were, so this leaves room above the highest that it names."""
    highest = max((max(split.listed, default=0) for split in splits), default=0)
    if highest >= _MOST_CODES:
        raise UnsupportedError(f"category codes from {_MOST_CODES:,}")
    return list(range(max(highest + 1 + _MOST_UNLISTED, _CATEGORIES_OF_A_FEATURE)))

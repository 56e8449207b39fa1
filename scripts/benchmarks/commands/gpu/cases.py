"""Fits that between them use every feature of a card. The tests run them too, at a small size in a simulator."""

import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

import dboost
from dboost.model.document import to_document

NUMBERS = ["level", "gappy", "steps", "flag"]
MANY = [f"x{index}" for index in range(33)]


class Cauchy(dboost.Objective):
    name = "cauchy"

    def differentiate(self, rows, out) -> None:
        error = rows.scores[0] - rows.labels
        out.losses[:], out.gradients[0], out.hessians[0] = np.log1p(error**2) / 2, error / (1 + error**2), 1


def draw_table(rows: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    level, gappy, noise = random.normal(size=(3, rows))
    steps, colour, shop = (random.integers(0, count, rows) for count in (6, 9, 40))
    gappy[random.random(rows) < 0.2] = np.nan
    many = random.normal(size=(len(MANY), rows)).astype(np.float32)
    amount = level + np.nan_to_num(gappy, nan=1) * (steps > 2) + colour % 3 + shop % 2 + many[-1] + noise
    features = {"level": level.astype(np.float32), "gappy": gappy, "steps": steps, "flag": noise > 1}
    weights = random.integers(0, 4, rows) * random.uniform(0.5, 2, rows)
    return pa.table(
        features
        | dict(zip(MANY, many, strict=True))
        | {"colour": pa.array(colour, mask=colour == 8), "shop": shop, "query": np.arange(rows) // 20}
        | {"weight": weights, "spread": weights * 2.0 ** (20 * (np.arange(rows) == 7)), "margin": noise / 9}
        | {"amount": amount, "huge": 1e9 * amount**5, "count": random.poisson(np.exp(amount / 4))}
        | {"two": amount > 1.5, "three": np.digitize(amount, [1, 3])}
    )


@dataclass(frozen=True)
class Case:
    target: str
    keywords: dict[str, object] = field(default_factory=dict)
    is_large: bool = False
    """Whether the table has enough rows for coarse gradients, and for a sample if `subsample` is "auto"."""
    is_validated: bool = False

    def model(self, table: pa.Table, **keywords: object) -> str:
        """Return the whole model file, which has every round's losses and metrics too."""
        valid = {"valid": table[: len(table) // 3]} if self.is_validated else {}
        settings = {"features": NUMBERS, "subsample": 1.0, **valid} | keywords | self.keywords
        return json.dumps(to_document(dboost.train(table, self.target, **settings).ensemble))


_CATEGORIES = {"features": ["level", "colour", "shop"], "categorical": ["colour", "shop"]}
_CLASSES = {"objective": "multiclass"}

CASES = {
    "plain": Case("amount"),
    "drawn thresholds": Case("amount", {"threshold_tolerance": 50}),
    "coarse": Case("two", {"subsample": 0.7}, is_large=True),
    "adaptive": Case("amount", {"weight": "weight"}, is_large=True),
    "wide precision": Case("amount", {"weight": "spread"}),
    "huge labels": Case("huge"),
    "classes": Case("three", _CLASSES | {"class_weight": "balanced"}, is_large=True, is_validated=True),
    "best first": Case("amount", {"max_leaves": 5, "max_depth": None, "prune": True, "min_split_gain": 1}),
    "two tiles": Case("amount", {"features": MANY, "max_depth": 2, "colsample_bytree": 0.9}),
    "categories": Case("two", _CATEGORIES, is_validated=True),
    "constraints": Case(
        "amount",
        {
            "monotone_constraints": {"gappy": 1},
            "interaction_constraints": [["gappy", "steps"]],
            "reg_alpha": 2,
        },
    ),
    "holdout": Case("two", {"objective": "exponential", "valid": 0.2, "sampling": "bootstrap"}),
    "by gradient": Case("two", {"sampling": "gradient", "subsample": 0.4}),
    "automatic sample": Case("two", {"subsample": "auto", "valid": 0.1}, is_large=True),
    "copied samples": Case("amount", {"subsample": 0.5, "resample_every": 1}, is_large=True),
    "rebinning": Case("count", {"objective": "tweedie", "offset": "margin", "rebin_every": 1}),
    "quantiles": Case("amount", {"quantile": [0.2, 0.8]}, is_validated=True),
    "huber": Case("amount", {"objective": "huber", "weight": "weight"}, is_validated=True),
    "forest": Case("two", {"boosting": "forest"}, is_validated=True),
    "ranking": Case("three", {"objective": "lambdarank", "group": "query"}),
    "own objective": Case("amount", {"objective": Cauchy()}),
}

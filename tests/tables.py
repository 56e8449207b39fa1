"""Seeded tables to learn from."""

import numpy as np
import pandas as pd
import pyarrow as pa

FEATURES = ["level", "noise", "gappy", "steps", "moment", "colour"]
GRADES = np.array(["low", "middle", "top"])


def features_and(target):
    return {"target": target, "features": FEATURES}


def mixed_table(rows, seed=0):
    """`FEATURES`, an id, a weight, and three targets: a number, a boolean and a text."""
    random = np.random.default_rng(seed)
    level, noise, gappy = random.normal(size=(3, rows))
    steps, colour = random.integers(0, 20, rows), random.integers(0, 9, rows)
    gappy[random.random(rows) < 0.2] = np.nan
    moment = 1.7e9 + random.integers(0, 1000, rows)
    signal = level + np.nan_to_num(gappy, nan=1.0) * (steps > 9) + (colour % 3 - 1) + (moment > 1.7e9 + 500)
    amount = signal + random.normal(0, 0.5, rows)
    return pa.table(
        {
            "id": np.arange(rows),
            "level": level.astype(np.float32),
            "noise": noise,
            "gappy": gappy,
            "steps": steps,
            "moment": moment,
            "colour": np.array([f"colour {code}" for code in range(9)])[colour],
            "weight": random.uniform(0.1, 3, rows),
            "amount": amount,
            "flag": amount > 0.8,
            "grade": GRADES[np.digitize(amount, [0, 1.5])],
        }
    )


def coarse_problem(rows, objective, seed=0):
    """Features, labels and weights. Features have few values, so that binning loses nothing, and gaps."""
    random = np.random.default_rng(seed)
    features = random.integers(0, 10, (rows, 4)).astype(float)
    signal = features[:, 0] / 3 - (features[:, 1] > 4) * features[:, 2] / 4 + random.normal(0, 1, rows)
    features[:, :2][random.random((rows, 2)) < 0.15] = np.nan
    labels = {"squared_error": signal, "binary": signal > 1, "multiclass": np.digitize(signal, [0, 1.5])}
    return features, labels[objective] * 1, random.uniform(0.5, 2, rows)


def table_of(features, **others):
    return pa.table({f"x{index:03d}": column for index, column in enumerate(features.T)} | others)


def orders(rows, seed=0, shops=400):
    """A frame whose `amount` needs every kind of feature: large categories, a pair, and the parts of a date."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    shop, item, region, hours = random.integers(0, [[shops], [20], [18], [24 * 90]], (4, rows))
    price, wait = random.normal(size=rows).round(3), random.integers(0, 9000, rows)
    by_shop, by_pair = fixed.normal(size=1000), fixed.normal(size=(20, 18))
    at = pd.Timestamp("2026-02-01", tz="Europe/Oslo") + pd.to_timedelta(hours, "h")
    amount = price + by_shop[shop] + by_pair[item, region] + 2 * (at.hour > 11) + (wait > 4000) + region % 2
    columns = {
        "price": np.where(price > 1.5, np.nan, price),
        "shop": [f"shöp {code}" if code % 40 else None for code in shop],
        "item": np.where(item == 3, np.nan, item * 10.0**6),
        "region": [f"region {code}" if code else None for code in region],
        "at": at,
        "wait": pd.to_timedelta(wait, "s"),
    }
    return pd.DataFrame(columns | {"amount": amount + random.normal(0, 0.3, rows)})

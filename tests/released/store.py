"""Makes `stored/`. It was run once, with commit 18d0e19 first on the path, and shows what the files hold."""

import os
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from calls import (
    CHECKPOINTS,
    DATA,
    INTERRUPTED_AFTER,
    KEPT,
    MODELS,
    STORED,
    name_without_folder,
    outputs_of,
    set_modification_times,
    train_on_kept_data,
)
from dboost.storage.folders import Draft

import dboost
from dboost.storage.sources.parquet import ParquetPiece


def draw_table(rows, seed, shops):
    random, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=1000)
    level, gappy, noise = random.normal(size=(3, rows)).round(2)
    colour, region, shop, code, day = (random.integers(0, count, rows) for count in (5, 20, shops, 4, 60))
    minute, wait = random.integers(0, 50, (2, rows))
    amount = level + gappy / 2 + effects[shop] + 1.5 * effects[400 + 5 * region + colour] + noise / 2
    amount = (amount + (code == 2) + day / 40 + minute / 30 + wait / 30 - 2).round(2)
    weight = random.integers(1, 4, rows)
    return pa.table(
        {
            "level": level,
            "gappy": np.where(random.random(rows) < 0.2, np.nan, gappy),
            "day": pa.array(20_000 + day, pa.int32()).cast(pa.date32()),
            "moment": pa.array(1_700_000_000 + 60 * minute, pa.timestamp("s", "Europe/Oslo")),
            "wait": pa.array(wait, pa.duration("s")),
            "colour": colour.astype(str),
            "region": region.astype(str),
            "shop": shop.astype(str),
            "code": code,
            "weight": weight,
            "share": weight / weight.sum(),
            "exposure": np.log(weight),
            "amount": amount,
            "claims": random.poisson(weight * np.exp(amount / 4) / 2),
            "flag": amount > 0.5,
            "grade": np.array(["low", "middle", "top"])[np.digitize(amount, [-0.5, 1.5])],
        }
    )


def interrupt(state):
    if state.round == INTERRUPTED_AFTER:
        raise KeyboardInterrupt


def keep_with_fixed_times():
    publish, ParquetPiece.name = Draft.publish, name_without_folder
    Draft.publish = lambda *arguments: (publish(*arguments), set_modification_times())
    set_modification_times()
    dboost.prepare(DATA, **KEPT).close()


def main():
    STORED.mkdir()
    os.chdir(STORED)
    pq.write_table(draw_table(3000, 1, 300), DATA, compression="zstd")
    pq.write_table(draw_table(100, 2, 330), "unseen.parquet", compression="zstd")
    outputs = {}
    for name, keywords in MODELS.items():
        (model := dboost.train(DATA, **keywords)).save(f"models/{name}.json")
        outputs[f"model {name}"] = outputs_of(model)
    for name, keywords in CHECKPOINTS.items():
        with suppress(KeyboardInterrupt):
            dboost.train(DATA, checkpoint=f"checkpoints/{name}", callbacks=[interrupt], **keywords)
        outputs[f"checkpoint {name}"] = outputs_of(dboost.train(DATA, **keywords))
    keep_with_fixed_times()
    outputs["kept"] = outputs_of(train_on_kept_data())
    np.savez_compressed("outputs.npz", **outputs)


if __name__ == "__main__":
    main()

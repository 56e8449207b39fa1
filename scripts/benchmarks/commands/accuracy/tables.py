"""The tables that a folder's MANIFEST.json lists, each cut into the same three parts for every library."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

TRAIN_BELOW, VALID_BELOW = 0.6, 0.8


@dataclass(frozen=True)
class Table:
    path: Path
    task: str
    target: str
    weight: str | None
    group: str | None
    categorical: list[str]
    time: str | None
    """The column that the file is sorted by, if the table is split by time and not at random."""

    @property
    def has_classes(self) -> bool:
        return self.task in ("binary", "multiclass")


@dataclass(frozen=True)
class Part:
    """Classes and queries are numbered from 0, and a query's rows are adjacent."""

    features: pd.DataFrame
    labels: np.ndarray
    weights: np.ndarray | None
    queries: np.ndarray | None


class Parts(NamedTuple):
    train: Part
    valid: Part
    test: Part


def read_manifest(manifest: Path) -> dict[str, Table]:
    """Return the tables by the stems of their files."""
    return {
        Path(entry["file"]).stem: Table(
            path=manifest.parent / entry["file"],
            task=entry["task"],
            target=entry["target"],
            weight=entry.get("weight"),
            group=entry.get("group"),
            categorical=entry.get("categorical_int", []),
            time=entry.get("time"),
        )
        for entry in json.loads(manifest.read_text())
    }


def read_parts(table: Table) -> Parts:
    frame = pd.read_parquet(table.path)
    if table.has_classes:
        frame[table.target] = pd.factorize(frame[table.target], sort=True)[0]
    units = np.arange(len(frame))
    if table.group:
        frame[table.group] = pd.factorize(frame[table.group])[0]
        frame = frame.sort_values(table.group, kind="stable")
        units = frame[table.group].to_numpy()
    part_ids = _draw_parts(units.max() + 1, in_order=table.time is not None)[units]
    return Parts(*(_part(table, frame[part_ids == index]) for index in range(len(Parts._fields))))


def _draw_parts(count: int, in_order: bool) -> np.ndarray:
    """Return the number of the part that each of `count` rows or queries is in."""
    if in_order:
        return np.digitize(np.arange(count), [int(TRAIN_BELOW * count), int(VALID_BELOW * count)])
    return np.digitize(np.random.default_rng(0).random(count), [TRAIN_BELOW, VALID_BELOW])


def _part(table: Table, frame: pd.DataFrame) -> Part:
    roles = [table.target, table.weight, table.group]
    features = frame.drop(columns=list(filter(None, roles))).reset_index(drop=True)
    return Part(features, *(frame[name].to_numpy() if name else None for name in roles))

"""What `predict` and `cv` share to write a folder of predictions."""

import os
import sys
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from dboost.params import ColumnParams
from dboost.runtime.session import Session
from dboost.storage.locations import Location
from dboost.storage.outputs.folders import Draft, check_apart, drafting
from dboost.storage.outputs.predictions import STEM
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.source import Source
from dboost.training.scoring.row_sample import plain_schema


def drafting_predictions(
    folder: Location, session: Session, overwrite: bool
) -> AbstractContextManager[Draft]:
    """Refuse a folder that holds the job's data, its script, Python, dboost or the cache, and then draft it."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    needed = script, sys.prefix, __file__, *session.runtime.cache_dir
    session.footprint.files += [os.path.abspath(path) for path in needed if path]
    check_apart(folder, STEM, session.footprint)
    return drafting(folder, STEM, overwrite)


def kept_fields(source: Source, keep: Any) -> pa.Schema:
    schema, role = Schema(source), "column to keep"
    expansions = [schema.expand([name], role) for name in ColumnParams(features=keep).features]
    flat = [column.name for wanted in expansions for column in source.columns if column.name in wanted]
    return plain_schema(pa.schema({name: schema.one(name, role).type for name in flat}))

"""Giving a Delta table deletion vectors, as Spark does. The deltalake package reads them, but rewrites files."""

import base64
import json
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyroaring import BitMap64

WITH_VECTORS = {"delta.enableDeletionVectors": "true"}
_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def positions_of(ids: np.ndarray, file: Path | str) -> np.ndarray:
    """Return the rows of a Parquet file whose first column is one of these ids."""
    parquet = pq.ParquetFile(file)
    return np.flatnonzero(np.isin(parquet.read(parquet.schema_arrow.names[:1])[0].to_numpy(), ids))


def commit(folder: Path, actions: list[dict]) -> None:
    name = f"{DeltaTable(folder).version() + 1:020}.json"
    (folder / "_delta_log" / name).write_text("\n".join(map(json.dumps, actions)))


def delete_from_delta(folder: Path, ids: np.ndarray, inline: bool = False) -> None:
    """Delete rows from a table that has only been appended to. The vectors share one file, or lie in the log."""
    lines = (line for file in folder.glob("_delta_log/*.json") for line in file.read_text().splitlines())
    name, content, actions = uuid.uuid4(), b"\x01", []
    for add in [action["add"] for action in map(json.loads, lines) if "add" in action]:
        if not len(rows := positions_of(ids, folder / unquote(add["path"]))):
            continue
        packed = (1681511377).to_bytes(4, "little") + BitMap64(rows.tolist()).serialize()
        vector = {"sizeInBytes": len(packed), "cardinality": len(rows)}
        if inline:
            vector |= {"storageType": "i", "pathOrInlineDv": _z85(packed + bytes(-len(packed) % 4))}
        else:
            vector |= {"storageType": "u", "pathOrInlineDv": "ab" + _z85(name.bytes), "offset": len(content)}
            content += len(packed).to_bytes(4) + packed + zlib.crc32(packed).to_bytes(4)
        actions.append({"remove": {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}})
        actions.append({"add": add | {"deletionVector": vector}})
    (folder / "ab").mkdir(exist_ok=True)
    (folder / "ab" / f"deletion_vector_{name}.bin").write_bytes(content)
    commit(folder, actions)


def _z85(content: bytes) -> str:
    pythons = bytes(base64.b85encode(digit.to_bytes(4))[-1] for digit in range(85))
    return base64.b85encode(content).translate(bytes.maketrans(pythons, _Z85)).decode()

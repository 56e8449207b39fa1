"""Fetching one of Delta's deletion vectors, from where the log says that it is.

The deltalake package only gives the vectors of all files at once, with a flag for each row, and fetches them with a
client of its own. A job needs those of the files that it reads, through the user's file system.
"""

import base64
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dboost.errors import import_extra
from dboost.storage.locations import Location

_MAGIC = (1681511377).to_bytes(4, "little")  # A 64-bit roaring bitmap in the portable format follows this.
_UUID_CHARACTERS = 20
# Z85 is base 85 with another alphabet than Python's.
_Z85_TO_PYTHON = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


@dataclass(frozen=True)
class DeletionVector:
    location: Location
    """This is the vector's file, or the table if the vector is in the log itself."""
    descriptor: Mapping[str, Any]

    def __call__(self) -> Any:
        pyroaring = import_extra("pyroaring", "delta", f"{self.location.name} has deletion vectors")
        with self.location.reading("a deletion vector"):
            content = self._fetch()
            if not content.startswith(_MAGIC):
                raise ValueError("its format is unknown")
            bitmap = pyroaring.BitMap64.deserialize(content.removeprefix(_MAGIC))
            if len(bitmap) != self.descriptor["cardinality"]:
                raise ValueError("it deletes another number of rows than the log says")
            return bitmap

    def _fetch(self) -> bytes:
        size = self.descriptor["sizeInBytes"]
        if self.descriptor["storageType"] == "i":
            return _decode(self.descriptor["pathOrInlineDv"])[:size]
        with self.location.open() as file:
            # The file starts with a version byte. Each vector lies between its size and its checksum.
            file.seek(self.descriptor["offset"] or 1)
            framed = bytes(file.read(size + 8))
        content = framed[4:-4]
        if framed[:4] + framed[-4:] != size.to_bytes(4) + zlib.crc32(content).to_bytes(4):
            raise ValueError("its checksum is wrong")
        return content


def vector_path(descriptor: Mapping[str, Any]) -> str | None:
    """Return the address of a vector's file, in full or within the table. A vector in the log has none."""
    kind, text = descriptor["storageType"], str(descriptor["pathOrInlineDv"])
    if kind != "u":
        return None if kind == "i" else text
    folder, name = text[:-_UUID_CHARACTERS], uuid.UUID(bytes=_decode(text[-_UUID_CHARACTERS:]))
    return f"{folder}/deletion_vector_{name}.bin".lstrip("/")


def _decode(z85: str) -> bytes:
    return base64.b85decode(z85.translate(_Z85_TO_PYTHON))

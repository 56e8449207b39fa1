"""A read-only store for zarr that makes its requests through a `Location`, and so shares its retries."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from posixpath import basename
from typing import Any
from urllib.parse import unquote

from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.remote.web import escaped

_MOST_REQUESTS = 64  # Zarr's own setting `async.concurrency` is the usual limit.
_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class RemoteStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, root: Location) -> None:
        super().__init__(read_only=True)
        # Threads start as they are needed, and end when the store is collected.
        self._root, self._threads = root, ThreadPoolExecutor(_MOST_REQUESTS, "zarr-request")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and self._root == other._root

    def __repr__(self) -> str:
        return self._root.name

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await self._on_thread(self._read, key, *_bounds(byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return bool(await self._on_thread(self._root.filesystem.exists, self._at(key).path))

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for path in await self._on_thread(self._root.filesystem.find, self._at(prefix).path):
            yield path.removeprefix(self._root.child("").path)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Yield only the folders, because zarr asks in order to find a group's members."""
        for name in await self._on_thread(self._web_members if self._root.is_web else self._folders, prefix):
            yield name

    async def _on_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._threads.submit(function, *arguments))

    def _at(self, key: str) -> Location:
        key = key.strip("/")
        return self._root.child(escaped(key) if self._root.is_web else key) if key else self._root

    def _read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        try:
            return bytes(self._root.filesystem.cat_file(self._at(key).path, start=start, end=end))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        except PermissionError:
            # A public bucket that cannot be listed answers "forbidden" for a missing file. Only metadata is then
            # taken for missing, because a chunk that is really forbidden would be read as fill values.
            if self._root.is_web and basename(key) in _METADATA:
                return None
            raise

    def _folders(self, group: str) -> Sequence[str]:
        return [basename(path) for path, x in self._at(group).children().items() if x["type"] == "directory"]

    def _web_members(self, group: str) -> Sequence[str]:
        """Without an index page, consolidated metadata gives the names. Each array still gives its own shape."""
        with suppress(FileNotFoundError, PermissionError):
            if names := self._folders(group):
                return [unquote(name) for name in names]
        if content := self._read(f"{group}/.zmetadata"):
            return sorted({key.split("/")[0] for key in json.loads(content)["metadata"] if "/" in key})
        if consolidated := json.loads(self._read(f"{group}/zarr.json") or "{}").get("consolidated_metadata"):
            return sorted({key.split("/")[0] for key in consolidated["metadata"]})
        raise DataError(
            f"The arrays of {self._at(group).name} cannot be found, because the server does not list the "
            "folder. Run zarr.consolidate_metadata on the store, which records their names."
        )


def _bounds(part: ByteRequest | None) -> tuple[int | None, int | None]:
    if part is None:
        return None, None
    if isinstance(part, RangeByteRequest):
        return part.start, part.end
    return -part.suffix if isinstance(part, SuffixByteRequest) else part.offset, None

"""A file system of fsspec's, whose requests are tried again and never answered from an old listing."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from dboost.storage.remote.retries import Retries

# Making one of these requests twice does no harm.
_REPEATABLE = {
    *("cat", "cat_file", "find", "get", "get_file", "info", "ls", "modified", "size"),
    *("cp_file", "pipe_file", "rm_file"),
}
_FOLDER_TYPES = ("application/x-directory", "httpd/unix-directory")
_SKIPPED_AT_ONCE = 2**20


class RemoteFiles:
    """Has every method of the file system that it wraps."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped, self._retries = wrapped, Retries()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "wrapped":  # Pickle asks an object that is still empty.
            raise AttributeError(name)
        member = getattr(self.wrapped, name)
        return partial(self._request, member) if name in _REPEATABLE else member

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteFiles) and self.wrapped == other.wrapped

    def __hash__(self) -> int:
        return hash(self.wrapped)

    def _request(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # A remembered listing hides new files, and gives the size and ETag of a file that has been replaced.
        self.wrapped.invalidate_cache()
        return self._retries.run(partial(method, *arguments, **options))

    def _details(self, path: str) -> dict[str, Any]:
        """Return nothing for a missing path. fsspec's `exists`, `isfile` and `isdir` hide other failures too."""
        try:
            return dict(self.info(path))
        except FileNotFoundError:
            return {}

    def exists(self, path: str) -> bool:
        return bool(self._details(path))

    def isfile(self, path: str) -> bool:
        return self._details(path).get("type") == "file"

    def isdir(self, path: str) -> bool:
        """Some tools mark a folder with an empty object of the same name, which counts as the folder."""
        details = self._details(path)
        if details.get("type") != "file" or details.get("size") != 0:
            return details.get("type") == "directory"
        if str(details.get("ContentType")).startswith(_FOLDER_TYPES):
            return True
        with suppress(FileNotFoundError, NotADirectoryError):
            return any(name.startswith(f"{path}/") for name in self.ls(path, detail=False))
        return False

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        if mode != "rb":
            return self.wrapped.open(path, mode, **options)
        return _RemoteFile(partial(self.wrapped.open, path, mode, **options), self._request)


class _RemoteFile(io.BufferedIOBase):
    """After a failed read, it opens the file again and goes on from the same byte."""

    mode = "rb"

    def __init__(self, open_file: Callable[[], Any], request: Callable[..., Any]) -> None:
        self._file: Any = None
        self._open_file, self._request, self._position = open_file, request, 0
        self._file = request(open_file)
        self._version = _version_of(self._file)

    @property
    def size(self) -> int | None:
        return self._version[0]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        self._position = int(self._file.tell())
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        content: bytes = self._request(self._read, -1 if size is None else size)
        self._position += len(content)
        return content

    read1 = read

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()

    def _read(self, size: int) -> Any:
        try:
            if self._file.closed and not self.closed:
                self._reopen()
            return self._file.read(size)
        except Exception:
            self._file.close()
            raise

    def _reopen(self) -> None:
        self._file = self._open_file()
        if _version_of(self._file) != self._version:
            raise OSError("it was replaced while it was being read")
        with suppress(ValueError):  # A download of unknown size can only be read from its start.
            self._file.seek(self._position)
        while missing := self._position - self._file.tell():
            if not self._file.read(min(missing, _SKIPPED_AT_ONCE)):
                raise OSError("it became shorter while it was being read")


def _version_of(file: Any) -> tuple[int | None, str | None]:
    return getattr(file, "size", None), getattr(file, "details", {}).get("ETag")

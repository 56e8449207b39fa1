"""A path on some file system, and the errors of reading it, with credentials kept out of every message."""

import os
import posixpath
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dboost.errors import DataError, DBoostError, import_extra
from dboost.storage.remote.files import RemoteFiles
from dboost.storage.remote.retries import UnavailableError
from dboost.storage.remote.web import WebFiles

# A password may hold slashes, as AWS's secret keys do. Digits and a slash after the colon are a port.
_USER = re.compile(r"(?<=://)(?:/(?=[^/\s:@]+:[^/\s@]+@))?([^/\s]*|[^/\s:\[]+:(?!:|\d+/)[^\s@]*)@")
# A question mark with no "=" after it is a wildcard, except on the web.
_QUERY = re.compile(r"(https?://[^?\s]*|://[^?\s]*(?=\?\S*=))\?(\S*)")
_S3 = re.compile(r"(^|::)s3a?://")
_WEB = re.compile(r"(^|::)https?://")
# With more than one request at a time for an object, s3fs first asks for each object's size.
_S3_DEFAULTS = {"use_listings_cache": False, "max_concurrency": 1}
_SHORTEST_SECRET = 4


@dataclass(frozen=True, repr=False)
class Location:
    filesystem: Any
    path: str
    secrets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Give a local path forward slashes, and wrap a remote file system so that its requests are tried again."""
        if self.is_local:
            object.__setattr__(self, "path", with_slashes(self.path))
        elif isinstance(self.filesystem, fsspec.AbstractFileSystem):
            wrapper = WebFiles if "https" in self.filesystem.protocol else RemoteFiles
            object.__setattr__(self, "filesystem", wrapper(self.filesystem))

    @classmethod
    def parse(cls, url: str, storage_options: Mapping[str, Any] | None) -> "Location":
        """Resolve a path or URL. A relative path becomes absolute here, in the caller's process."""
        if not url:
            raise DataError("The data path is empty.")
        if _S3.search(url):
            import_extra("s3fs", "s3", f"{redact(url)} is on S3")
        if _WEB.search(url):
            import_extra("aiohttp", "http", f"{redact(url)} is on a web server")
        options = (_S3_DEFAULTS if _S3.match(url) else {}) | dict(storage_options or {})
        secrets = _find_secrets(url, options)
        try:
            filesystem, path = fsspec.core.url_to_fs(url, **options)
        except Exception as error:
            raise DataError(f"Cannot open {redact(url)}: {cls(None, url, secrets).explain(error)}") from None
        return cls(filesystem, path, secrets)

    def __repr__(self) -> str:
        return f"Location({self.name!r})"

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        return isinstance(self.filesystem, WebFiles)

    @property
    def url(self) -> str:
        """The full address, which may hold credentials."""
        return self.path if self.is_local else str(self.filesystem.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return self.path if self.is_local else redact(self.url)

    @property
    def base_name(self) -> str:
        return self.name.rstrip("/").rpartition("/")[2]

    @property
    def failures(self) -> type[Exception]:
        """The exception that a failed request raises. The clients of object stores have exceptions of their own."""
        return OSError if self.is_local else Exception

    @property
    def parent(self) -> "Location":
        """The enclosing folder. That of a bucket or a web server is "/"."""
        above = self.path.rstrip("/").rpartition("/")[0]
        return self.at("/" if not above or (self.is_web and above.endswith(":/")) else above)

    def at(self, path: str) -> "Location":
        return replace(self, path=path)

    def child(self, name: str) -> "Location":
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def children(self) -> dict[str, dict[str, Any]]:
        """Return fsspec's details of everything in this folder, by path."""
        listing = {info["name"].rstrip("/"): info for info in self.filesystem.ls(self.path, detail=True)}
        listing.pop(self.path.rstrip("/"), None)
        return listing

    def child_names(self) -> list[str]:
        return os.listdir(self.path) if self.is_local else list(map(posixpath.basename, self.children()))

    def open(self) -> Any:
        """Open for random access, with no read-ahead: readers ask for the ranges that they need."""
        if self.is_local:
            return pa.OSFile(self.path)
        return self.filesystem.open(self.path, "rb", cache_type="none")

    def read_bytes(self) -> bytes:
        if not self.is_local:
            return bytes(self.filesystem.cat_file(self.path))
        with open(self.path, "rb", buffering=0) as file:
            return file.read()

    def explain(self, error: Exception) -> str:
        """Return a library's error message on one line, without this location's credentials."""
        text = redact(str(error))
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split()) or type(error).__name__

    @contextmanager
    def reading(self, kind: str, advice: str = "") -> Iterator[None]:
        """Turn whatever a library raises into a `DataError` that names this location."""
        try:
            yield
        except (DBoostError, MemoryError):
            raise
        except FileNotFoundError:
            raise DataError(
                f"{self.name} cannot be seen from {socket.gethostname()}. Every worker reads the data "
                "itself: keep it in place, on a shared file system with the same path everywhere, or in an "
                "object store."
            ) from None
        except Exception as error:
            # The library's own exception may quote credentials, so it stays out of the traceback.
            cause = None if self.secrets else error
            reason = self.explain(error).rstrip(".")
            if isinstance(error, UnavailableError):
                raise DataError(f"Cannot read {self.name}: {reason}.") from cause
            raise DataError(f"Cannot read {self.name} as {kind}: {reason}.{advice}") from cause


def with_slashes(path: str) -> str:
    """Spell a local path as fsspec does. On Windows a bare "C:" would mean that drive's working folder."""
    if os.sep == "/":
        return path
    return path.replace(os.sep, "/") + "/" * path.endswith(":")


def redact(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub("", text))


def _find_secrets(url: str, storage_options: Mapping[str, Any]) -> tuple[str, ...]:
    found = [part for user in _USER.findall(url) for part in user.split(":")]
    found += [pair.split("=", 1)[-1] for _, query in _QUERY.findall(url) for pair in query.split("&")]
    found += [unquote(text) for text in found]
    found += _strings_in(storage_options)
    return tuple(sorted({text for text in found if len(text) >= _SHORTEST_SECRET}, key=len, reverse=True))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)

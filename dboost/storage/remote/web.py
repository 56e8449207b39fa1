"""Files on a web server. HTTP has no folders, so a folder is whatever has an index page."""

import re
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from dboost.storage.remote.files import RemoteFiles


class WebFiles(RemoteFiles):
    def info(self, path: str) -> dict[str, Any]:
        details = dict(self._request(self.wrapped.info, path))
        # A server sends a request for a folder on to the address with a slash.
        if is_page(details) and urlsplit(details.get("url", path)).path.endswith("/"):
            details["type"] = "directory"
        return details

    def ls(self, path: str, detail: bool = True) -> list[Any]:
        """List what the index page links to directly below itself, and so not its parent or its sort orders."""
        folder, links = path.rstrip("/") + "/", _Links()
        links.feed(self.cat_file(folder).decode(errors="replace"))
        start, found = unquote(urlsplit(folder).path), {}
        for link in map(urlsplit, (urljoin(folder, target) for target in links.targets)):
            if link.netloc == urlsplit(folder).netloc and (full := unquote(link.path)).startswith(start):
                name, slash, rest = full.removeprefix(start).partition("/")
                if name and not rest:
                    url = folder + escaped(name)
                    found[url] = {"name": url, "size": None, "type": "directory" if slash else "file"}
        return list(found.values() if detail else found)

    def find(self, path: str, withdirs: bool = False, detail: bool = False) -> Any:
        found = {}
        for child in self.ls(path):
            if withdirs or child["type"] == "file":
                found[child["name"]] = child
            if child["type"] == "directory":
                found |= self.find(child["name"], withdirs, detail=True)
        return found if detail else sorted(found)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        content = bytes(self._request(self.wrapped.cat_file, path, start=start, end=end))
        first = start or 0
        asked = -first if first < 0 else len(content) if end is None else end - first
        # A server that does not know ranges sends the whole file.
        return content[start:end] if len(content) > asked else content


def is_page(details: dict[str, Any]) -> bool:
    return details.get("mimetype") == "text/html"


def escaped(name: str) -> str:
    """Escape only what would change the meaning of a URL, so that `year=2024` is still a partition's name."""
    return re.sub("[%?#]", lambda match: quote(match[0]), name)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)

"""The text of a model file, which ends with a digest of all the rest."""

import hashlib
import json
import re
from typing import Any

DIGEST = "sha256"

_STRING_OR_SPACE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|\s+')


def _ending(body: bytes) -> bytes:
    """Return the document's last member and closing brace. `body` is all that comes before them."""
    digest = hashlib.sha256(body)
    digest.update(b"}")
    return f',"{DIGEST}":"{digest.hexdigest()}"}}'.encode()


_ENDING_BYTES = len(_ending(b""))


def with_digest(document: dict[str, Any]) -> bytes:
    body = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()[:-1]
    return body + _ending(body)


def digest_matches(content: bytes) -> bool:
    """Check the digest, ignoring any spaces and line breaks that an editor has added between values."""
    return _matches(content) or _matches(_STRING_OR_SPACE.sub(rb"\1", content))


def _matches(content: bytes) -> bool:
    return content.endswith(_ending(content[:-_ENDING_BYTES]))

"""An S3 server on loopback that counts the bytes which it sends."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

# With these, the AWS libraries ask no metadata service and read none of the user's settings.
_SEALED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@dataclass
class LocalS3:
    options: dict[str, str] = field(default_factory=lambda: {"key": "dummy-key", "secret": "dummy-secret"})
    sent: list[tuple[str, int]] = field(default_factory=list)
    """The path of each GET request, listings included, and the bytes of its answer."""


@contextmanager
def local_s3() -> Iterator[LocalS3]:
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    store, application = LocalS3(), create_backend_app("s3")

    def counting(request: dict[str, Any], respond: Any) -> list[bytes]:
        body = b"".join(application(request, respond))
        if request["REQUEST_METHOD"] == "GET":
            store.sent.append((request["PATH_INFO"], len(body)))
        return [body]

    server = make_server("127.0.0.1", 0, counting, threaded=True)
    store.options["endpoint_url"] = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with patch.dict(os.environ, _SEALED), patch.object(logging.getLogger("werkzeug"), "disabled", True):
        try:
            yield store
        finally:
            server.shutdown()
            server.server_close()

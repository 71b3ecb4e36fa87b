"""HTTP client of a running node."""

import json
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from glnode.common.errors import InputError
from glnode.daemon import DEFAULT_PORT

_BLOCK_BYTES = 2**18
_MAX_ERROR_BYTES = 2**16


class ApiError(InputError):
    """The node responded with the HTTP error `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def build_route(path: str, series: str | None = None, query: Mapping[str, Any] | None = None) -> str:
    """Return `path` with the escaped `series` and `query` appended. Parameters that are None are omitted."""
    if series is not None:
        path += "/" + quote(series, safe="", errors="replace")
    parameters = {key: value for key, value in (query or {}).items() if value is not None}
    return f"{path}?{urlencode(parameters, errors='replace')}" if parameters else path


class Client:
    """Sends requests directly to the node: it uses no proxy, follows no redirect and never retries."""

    def __init__(
        self, url: str, token: str | None = None, timeout_s: float = 30, ca_file: Path | None = None
    ) -> None:
        try:
            parsed = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
            if parsed.scheme not in ("http", "https") or not parsed.host or "@" in url:
                raise ValueError
        except ValueError:
            raise InputError(
                f"--url: write it like http://127.0.0.1:{DEFAULT_PORT}, with no password"
            ) from None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("the token must be one word of ASCII characters")
        port = parsed.port or (None if "://" in url else DEFAULT_PORT)
        self.url = parsed._replace(port=port, query=None, fragment=None).url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._options: dict[str, Any] = {"timeout": timeout_s, "retries": False, "blocksize": _BLOCK_BYTES}
        if parsed.scheme == "https" and ca_file:
            self._options["ca_certs"] = str(ca_file)

    def get(self, path: str) -> Any:
        return self.send("GET", path)

    def send(self, method: str, path: str, body: Any = None) -> Any:
        """Return the parsed JSON response. A `body` that is a dict or a list is sent as JSON."""
        with self.open(method, path, body) as response:
            content = response.read()
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise InputError(f"{self.url} did not answer with JSON. Is it a glnode?") from None

    @contextmanager
    def open(self, method: str, path: str, body: Any = None) -> Iterator[urllib3.BaseHTTPResponse]:
        """Yield a successful response. Reading a truncated body raises InputError."""
        content: dict[str, Any] = {"json" if isinstance(body, dict | list) else "body": body}
        try:
            with urllib3.PoolManager(headers=self._headers, **self._options) as pool:
                response = pool.request(
                    method, self.url + path, redirect=False, preload_content=False, **content
                )
                with closing(response):
                    if response.status >= 300:
                        raise ApiError(response.status, self._read_error_message(response))
                    yield response
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error.__context__ or error
            if isinstance(error, urllib3.exceptions.SSLError) or isinstance(cause, ssl.SSLError):
                reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", cause)
                raise InputError(
                    f"TLS with {self.url} failed ({reason}). Check --url and --ca-file."
                ) from None
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            raise InputError(
                f"no answer from {self.url} ({reason}). Start a node with `glnode run`, or pass --url."
            ) from None

    def _read_error_message(self, response: urllib3.BaseHTTPResponse) -> str:
        try:
            detail = str(json.loads(response.read(_MAX_ERROR_BYTES))["detail"])
        except (ValueError, KeyError, TypeError):
            return f"{self.url} answered HTTP {response.status}. Is it a glnode?"
        return f"{detail} Pass --token, or set GLNODE_TOKEN." if response.status == 401 else detail

"""Serve repeated requests for one series from its view, without FastAPI's routing and validation."""

import math
from typing import Any, cast
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from glnode.daemon.api.auth import AuthMiddleware
from glnode.daemon.api.context import Node
from glnode.daemon.api.limits import LimitedHttpProtocol
from glnode.daemon.views import View

_MAX_BYTES_PER_VIEW = 32_768
_ENTRY_OVERHEAD_BYTES = 256
_RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


def store_response(view: View, route: str, query: bytes, body: bytes, expiry_s: float = math.inf) -> None:
    """Serve `body` for `/v1/{route}/{series}?{query}` until `view` is replaced or the time is `expiry_s`."""
    entries = {**view.responses, (route, query): (body, expiry_s)}
    size = sum(len(key[1]) + len(entry[0]) + _ENTRY_OVERHEAD_BYTES for key, entry in entries.items())
    if size <= _MAX_BYTES_PER_VIEW:
        view.responses = entries


def find_cached_body(node: Node, path: str, query: bytes) -> bytes | None:
    if path[:4] != "/v1/":
        return None
    route, _, series = path[4:].partition("/")
    view = node.forecasts.get_valid_view(series, now_s := node.clock.now())
    entry = view.responses.get((route, query)) if view else None
    return entry[0] if entry and now_s < entry[1] else None


class ResponseCacheMiddleware:
    def __init__(self, app: ASGIApp, node: Node) -> None:
        self._app, self._node = app, node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET" and (
            body := find_cached_body(self._node, scope["path"], scope["query_string"])
        ):
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        else:
            await self._app(scope, receive, send)


class CachingHttpProtocol(LimitedHttpProtocol):
    """On a reused connection, writes a cached response as soon as the request is parsed and authorized.

    That avoids the ASGI task, which is half of such a request's cost. Any other request goes to the app.
    """

    _has_responded = False  # within the current call of `data_received`

    def __init__(self, node: Node, auth: AuthMiddleware, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._node, self._auth = node, auth

    @property
    def _has_request(self) -> bool:
        """After a response the keep-alive timeout applies, and not the read timeout."""
        return self._has_responded or super()._has_request

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        self._has_responded = False

    def on_headers_complete(self) -> None:
        if body := self._find_response_body():
            self._cancel_timer()
            self.is_authorized = self._has_responded = True
            self.transport.write(_RESPONSE % (len(body), body))
            self.on_response_complete()
        else:
            super().on_headers_complete()

    def _find_response_body(self) -> bytes | None:
        parser, cycle = self.parser, self.cycle
        # With its last cycle complete, uvicorn has no response pending and discards this request's body.
        if not (cycle and cycle.response_complete and cycle.keep_alive) or self.flow.write_paused:
            return None
        if parser.get_method() != b"GET" or parser.get_http_version() != "1.1":
            return None
        if not parser.should_keep_alive() or parser.should_upgrade():
            return None
        raw_path, _, query = self.url.partition(b"?")
        path = unquote(raw_path.decode("ascii"))
        body = find_cached_body(self._node, path, query)
        if body and [name for name, _ in self.headers].count(b"host") == 1:
            scope = cast(Scope, self.scope)
            scope["method"], scope["path"] = "GET", path
            return None if self._auth.find_rejection(scope) else body
        return None

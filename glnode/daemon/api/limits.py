"""Limits on a request's size and duration, so that no client can exhaust a node's memory or connections."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MIB = 2**20
BODY_BYTES = {"/v1/import": 1024 * MIB, "/v1/observations": 32 * MIB, "/v1/model": 16 * MIB}
OTHER_BODY_BYTES = MIB
HEAD_BYTES = MIB
READ_TIMEOUT_S = 60
MIN_BODY_BYTES_PER_S = 1024


class BodyLimits:
    """A body is checked as a route reads it, so a route that reads none costs nothing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit, size = BODY_BYTES.get(scope["path"], OTHER_BODY_BYTES), 0
        remaining_s: float = READ_TIMEOUT_S  # waiting uses it up, and received bytes restore it
        is_complete = False

        async def receive_within_limits() -> Message:
            nonlocal size, remaining_s, is_complete
            headers = Headers(scope=scope)
            if headers.get("content-type", "").startswith("multipart/"):
                raise HTTPException(
                    415, "Send the file itself as the body, as `curl --data-binary @FILE` does."
                )
            if int(headers.get("content-length", 0)) <= limit:
                started_s = time.monotonic()
                try:
                    async with asyncio.timeout(None if is_complete else remaining_s):
                        message = await receive()
                except TimeoutError:
                    cause = f"paused for {READ_TIMEOUT_S} s, or is slower than {MIN_BODY_BYTES_PER_S} bytes/s"
                    raise HTTPException(400, f"The body {cause}.") from None
                chunk_size, is_complete = len(message.get("body", b"")), not message.get("more_body")
                remaining_s += chunk_size / MIN_BODY_BYTES_PER_S - (time.monotonic() - started_s)
                remaining_s = min(remaining_s, READ_TIMEOUT_S)
                if (size := size + chunk_size) <= limit:
                    return message
            raise HTTPException(413, f"The body is over the limit of {limit // MIB:,} MiB. Send it in parts.")

        await self._app(scope, receive if scope["method"] == "GET" else receive_within_limits, send)


class LimitedHttpProtocol(HttpToolsProtocol):
    """Adds a size limit on headers, and a timeout wherever uvicorn would wait for a client indefinitely.

    A request's `scope["state"]["connection"]` is this object.
    """

    is_authorized = False  # set once a request has passed authentication
    _head_bytes = 0
    _is_reading_body = False
    _timer: asyncio.TimerHandle | None = None

    def get_priority(self) -> tuple[bool, bool, float]:
        """At the connection limit, the connection with the lowest priority is closed."""
        is_computing = self._has_request and not self._is_reading_body and not self.flow.write_paused
        return self.is_authorized, is_computing, self._last_read_s

    @property
    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_read_s = time.monotonic()
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        self._last_read_s = time.monotonic()
        super().data_received(data)
        if self._head_bytes > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's line and headers are over the limit of 1 MiB.")
        if not self._has_request:  # incomplete headers, or the rest of a rejected request's body
            self._start_timer()

    def on_headers_complete(self) -> None:
        self._cancel_timer()
        self._is_reading_body = True
        self.scope["state"]["connection"] = self
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_reading_body = 0, False
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._start_timer()  # the client does not read its response
        super().pause_writing()

    def resume_writing(self) -> None:
        self._cancel_timer()
        super().resume_writing()

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(READ_TIMEOUT_S, self.transport.abort)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def mark_authorized(scope: Scope) -> None:
    """Protect the connection of an authenticated request from eviction by unauthenticated ones."""
    if connection := scope.get("state", {}).get("connection"):
        connection.is_authorized = True

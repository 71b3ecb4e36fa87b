"""Carries opaque bodies between peers over HTTP, with a limit on every size and every wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from glnode.common.errors import InputError, PeerError
from glnode.daemon.peering.address import Address, Unreachable

PATH = "/gossip"
MAX_UNAUTHENTICATED = 256
KEEPALIVE_S = 15

Handler = Callable[[bytes, str], Awaitable[bytes]]
OnRejection = Callable[[PeerError, str], None]

# A port scanner's garbage would otherwise fill the log with tracebacks.
_SILENT = logging.Logger("glnode.transport", logging.CRITICAL)

# The rejections that a sender can fix. The response is not authenticated, so its text is never logged.
_REJECTION_MESSAGES = {
    b"key": "it does not accept this node's cluster key; compare peers.keys on both nodes",
    b"version": "it has another wire version; upgrade the older node",
}


class Transport:
    """`handle(body, remote host)` returns the response. `on_rejection` gets each rejected request."""

    def __init__(self, handle: Handler, on_rejection: OnRejection, max_bytes: int, timeout_s: float) -> None:
        self._handle = handle
        self._on_rejection = on_rejection
        self._max_bytes = max_bytes
        self._timeout_s = timeout_s
        self._unauthenticated: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    async def start(self, host: str, port: int) -> int:
        """Listen, and return the port."""
        self._http = web.Server(
            self._serve_request,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=2 * KEEPALIVE_S,
            lingering_time=0,
            auto_decompress=False,
        )
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._accept_connection, host, port
            )
        except OSError as error:
            raise InputError(
                f"cannot listen for peers on {host}:{port}: {error.strerror}. "
                "Choose another port with --peer-port, or another peers.host."
            ) from None
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )
        return int(self._listener.sockets[0].getsockname()[1])

    async def stop(self) -> None:
        self._listener.close()
        for connection in list(self._unauthenticated):
            self._evict_connection(connection)
        await self._client.close()
        self._http.pre_shutdown()
        await self._http.shutdown(0.1)

    async def post_body(self, address: Address, body: bytes, timeout_s: float) -> bytes:
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._client.post(f"http://{address}{PATH}", data=body, allow_redirects=False) as response,
            ):
                content = await self._read_body(response.content, response.content_length)
        except (aiohttp.ClientError, OSError, EOFError, ValueError) as error:
            raise Unreachable from error
        if content in _REJECTION_MESSAGES:
            raise PeerError(content.decode(), _REJECTION_MESSAGES[content])
        if response.status != 200:
            raise Unreachable
        return content

    def _accept_connection(self) -> web.RequestHandler:
        """Limit the lifetime and number of unauthenticated connections, which could exhaust sockets."""
        if len(self._unauthenticated) >= MAX_UNAUTHENTICATED:
            self._evict_connection(next(iter(self._unauthenticated)))
        connection = self._http()
        self._unauthenticated[connection] = asyncio.get_running_loop().call_later(
            self._timeout_s, self._evict_connection, connection
        )
        return connection

    def _evict_connection(self, connection: web.RequestHandler) -> None:
        self._unauthenticated.pop(connection).cancel()
        connection.force_close()

    async def _serve_request(self, request: web.BaseRequest) -> web.Response:
        remote = request.remote or ""
        if request.method != "POST" or request.path != PATH:
            return web.Response(status=404, text="This is a glnode peer port. The API is on another port.\n")
        try:
            async with asyncio.timeout(self._timeout_s):
                body = await self._read_body(request.content, request.content_length)
            content = await self._handle(body, remote)
        except PeerError as error:
            self._on_rejection(error, remote)
            response = web.Response(status=413 if error.reason == "oversized" else 400, text=error.reason)
        except (Unreachable, aiohttp.ClientError, OSError, EOFError):
            response = web.Response(status=503)
        else:
            if timer := self._unauthenticated.pop(request.protocol, None):
                timer.cancel()
            return web.Response(body=content)
        response.force_close()
        return response

    async def _read_body(self, stream: aiohttp.StreamReader, length: int | None) -> bytes:
        if length is None:
            raise PeerError("malformed", "it does not state its length")
        if length > self._max_bytes:
            raise PeerError(
                "oversized", f"it has {length} bytes, and this node's model needs at most {self._max_bytes}"
            )
        return await stream.readexactly(length)

"""Accept connections, up to a limit, and serve an ASGI app on them with uvicorn's HTTP protocol."""

import asyncio
import contextlib
import errno
import logging
import os
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from glnode.common.errors import InputError
from glnode.daemon.api.limits import LimitedHttpProtocol
from glnode.daemon.api.settings import ApiSettings

MAX_CONNECTIONS = 1024
HANDSHAKE_TIMEOUT_S = 10
_SHUTDOWN_TIMEOUT_S = 2

ProtocolFactory = Callable[..., LimitedHttpProtocol]


def open_listener(settings: ApiSettings) -> socket.socket:
    """Bind the port before the slow part of a start. Clients wait in its backlog until the node is ready."""
    return bind_port(settings.host, settings.port, "the API", "api.host", "--api-port")


def bind_port(host: str, port: int, service: str, host_setting: str, port_setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, TypeError, ValueError) as error:
        code = getattr(error, "errno", None) or 0
        cause = os.strerror(code) if code > 0 else "no such address"
        is_port_error = code in (errno.EADDRINUSE, errno.EACCES)
        hint = f"Choose another with {port_setting}" if is_port_error else f"Check {host_setting}"
        raise InputError(f"cannot serve {service} on {host} port {port}: {cause}. {hint}.") from None


def compute_connection_limit() -> int:
    """Leave half of the file descriptors to the database, the peers and the sources."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(MAX_CONNECTIONS, descriptor_limit // 2) if descriptor_limit > 0 else MAX_CONNECTIONS


class HttpServer:
    """uvicorn's own server cannot limit connections, and does not see those in a TLS handshake."""

    def __init__(
        self,
        app: ASGIApp,
        tls: ssl.SSLContext | None,
        max_connections: int,
        create_protocol: ProtocolFactory = LimitedHttpProtocol,
    ) -> None:
        self.tls = tls  # for new connections
        self._max_connections = max_connections
        self._create_protocol = create_protocol
        self._state = ServerState()
        self._handshakes: dict[asyncio.Task[None], None] = {}  # oldest first
        self._config = uvicorn.Config(
            app,
            http=LimitedHttpProtocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            # Longer than clients keep an idle connection, so that none is closed as it is reused.
            timeout_keep_alive=120,
        )
        self._config.load()

    @contextlib.asynccontextmanager
    async def serve(self, listener: socket.socket) -> AsyncIterator[None]:
        listener.setblocking(False)
        accepting = asyncio.create_task(self._accept_connections(listener))
        try:
            yield
        finally:
            await _cancel_tasks([accepting, *self._handshakes])
            listener.close()
            await self._close_connections()

    async def _accept_connections(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._evict_connection()
                await asyncio.sleep(0.01)
                continue
            if len(self._handshakes) + len(self._state.connections) >= self._max_connections:
                self._evict_connection()
            handshake = asyncio.create_task(self._start_protocol(connection))
            self._handshakes[handshake] = None
            handshake.add_done_callback(lambda task: self._handshakes.pop(task, None))
            await asyncio.sleep(0)  # lets the task take over the socket, and an evicted one close

    async def _start_protocol(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):  # a failed handshake, or a client that has gone
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: self._create_protocol(self._config, self._state, {}),
                connection,
                ssl=self.tls,
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S if self.tls else None,
            )

    def _list_connections(self) -> list[LimitedHttpProtocol]:
        return [each for each in self._state.connections if isinstance(each, LimitedHttpProtocol)]

    def _evict_connection(self) -> None:
        """Close the least valuable connection. Rejecting the newest would let stalled clients block all."""
        connections = self._list_connections()
        if len(self._handshakes) > sum(not each.is_authorized for each in connections):
            handshake = next(iter(self._handshakes))
            del self._handshakes[handshake]
            handshake.cancel()
        elif connections:
            connection = min(connections, key=LimitedHttpProtocol.get_priority)
            self._state.connections.discard(connection)
            connection.transport.abort()

    async def _close_connections(self) -> None:
        for connection in self._list_connections():
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_SHUTDOWN_TIMEOUT_S)
        if self._state.tasks:  # uvicorn would log a traceback for each cancelled request
            logging.getLogger("uvicorn.error").disabled = True
        for connection in self._list_connections():
            connection.transport.abort()
        await _cancel_tasks(list(self._state.tasks))


def serve_app(
    app: ASGIApp,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    create_protocol: ProtocolFactory = LimitedHttpProtocol,
) -> contextlib.AbstractAsyncContextManager[None]:
    return HttpServer(app, tls, compute_connection_limit(), create_protocol).serve(listener)


async def _cancel_tasks(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

"""Clients that stall cannot hold connections indefinitely, or make the API unreachable."""

import asyncio
import contextlib
import resource
import socket
import ssl

import psutil
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from glnode.daemon.api.auth import AuthMiddleware
from glnode.daemon.api.limits import BodyLimits
from glnode.daemon.api.server import HttpServer, open_listener
from glnode.daemon.api.settings import ApiSettings, create_server_context
from tests.certificates import create_self_signed_certificate
from tests.waiting import find_free_port, wait_until

PROBE = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n%s\r\n"
TOKEN = b"Authorization: Bearer t\r\n"


async def echo_body(request):
    return PlainTextResponse(await request.body())


async def stream_response(request):
    async def generate_chunks():
        try:
            for _ in range(10_000):
                yield b"x" * 2**16
                await asyncio.sleep(0)
        finally:
            request.app.state.stream_ended.set()

    return StreamingResponse(generate_chunks())


@contextlib.asynccontextmanager
async def start_server(max_connections=100, tls=None):
    """Yield the app, and a function that opens a connection and sends its argument."""
    routes = [Route("/healthz", PlainTextResponse("ok")), Route("/echo", echo_body, methods=["POST"])]
    app = Starlette(routes=[*routes, Route("/stream", stream_response)])
    settings, writers = ApiSettings(port=find_free_port(), write_token="t"), []

    async def open_connection(data, **options):
        reader, writer = await asyncio.open_connection("127.0.0.1", settings.port, **options)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    server = HttpServer(AuthMiddleware(BodyLimits(app), settings), tls, max_connections)
    async with asyncio.timeout(60), server.serve(open_listener(settings)):
        yield app, open_connection
        for writer in writers:
            writer.transport.abort()


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr("glnode.daemon.api.limits.READ_TIMEOUT_S", 0.3)


@pytest.mark.parametrize(("sent", "responses"), [(b"", 0), (b"GET / HT", 0), (PROBE + b"GET / HT", 1)])
async def test_incomplete_headers_time_out(short_timeout, sent, responses):
    async with start_server() as (_, open_connection):
        reader, writer = await open_connection(sent)
        for _ in range(responses):
            await reader.readuntil(b"ok")
            writer.write(b"T")
        assert await reader.read() == b""


@pytest.mark.parametrize(("first", "second"), [(POST % b"", b"{"), (PROBE, b"\r\n")])
async def test_stall_after_a_response_times_out(short_timeout, first, second):
    async with start_server() as (_, open_connection):
        reader, writer = await open_connection(first)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(second)
        assert b"HTTP" not in await reader.read()


async def test_body_below_the_minimum_rate_times_out(short_timeout):
    async with start_server() as (_, open_connection):
        reader, writer = await open_connection(POST % TOKEN)
        response = asyncio.create_task(reader.readline())
        while not response.done():
            writer.write(b"x")
            await asyncio.sleep(0.05)
        assert b"400" in response.result()


async def test_unread_response_times_out(short_timeout):
    async with start_server() as (app, open_connection):
        app.state.stream_ended = asyncio.Event()
        reader, _ = await open_connection(b"GET /stream HTTP/1.1\r\nHost: a\r\n%s\r\n" % TOKEN)
        await app.state.stream_ended.wait()
        with contextlib.suppress(ConnectionResetError):
            assert len(await reader.read()) < 10_000 * 2**16


@pytest.mark.parametrize("uses_tls", [False, True])
async def test_unauthenticated_connections_evict_only_each_other(tmp_path, uses_tls):
    certificate, key = create_self_signed_certificate(tmp_path)
    tls = create_server_context(certificate, key, "api") if uses_tls else None
    options = {"ssl": ssl.create_default_context(cafile=certificate)} if uses_tls else {}
    async with start_server(8, tls) as (_, open_connection):
        upload, upload_writer = await open_connection(POST % (TOKEN + b"Expect: 100-continue\r\n"), **options)
        await upload.readuntil(b"\r\n\r\n")
        stalled = [(await open_connection(b""))[0] for _ in range(40)]
        probe, _ = await open_connection(PROBE, **options)
        assert b"200" in await probe.readline()
        assert [await reader.read() for reader in stalled[:30]] == [b""] * 30
        upload_writer.write(b"x" * 1000)
        assert b"200" in await upload.readline()


def test_node_with_1024_descriptors_is_reachable_with_1100_stalled_clients(start_node):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    node = start_node(settings={"api.write_token": "t"}, started=False)
    node.launch()
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 4096), hard_limit))
        wait_until(lambda: node.request("GET", "/readyz").ok)
        for _ in range(1100):
            client = stack.enter_context(
                socket.create_connection(("127.0.0.1", node.settings["api.port"]), 60)
            )
            client.sendall(POST % b"")
            assert b"401" in client.recv(4096)
            client.sendall(b"{")
        node.http.close()
        assert node.request("GET", "/healthz").ok
        assert psutil.Process(node.pid).num_fds() < 600

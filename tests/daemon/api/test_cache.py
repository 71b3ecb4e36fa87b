"""Cached responses on a reused connection obey the same rules as any other response."""

import json
import re
import socket

import pytest

NOW_S = 1_799_193_600
SETTINGS = {
    "clock.origin": NOW_S,
    "clock.speed": 0,
    "protocol.interval_s": 100_000,
    "api.write_token": "token",
    "policy.capacity": 1,
}


@pytest.fixture(scope="module")
def node(start_module_node):
    node = start_module_node(settings=SETTINGS)
    for name, value in (("a", 900), ("größe/1?", 9000)):
        node.observe(name, [value] * 50, 900, NOW_S)
    return node


@pytest.mark.parametrize("route", ["forecast", "replicas"])
def test_every_request_on_a_connection_is_authorized(node, route):
    path = f"/v1/{route}/gr%C3%B6%C3%9Fe%2F1%3F"
    expected = node.get(path)
    for headers, status in (
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": "http://other.example"}, 403),
    ):
        assert node.get(path) == expected and expected["series"] == "größe/1?"
        assert node.request("GET", path, headers=headers).status_code == status
    assert node.request("DELETE", path).status_code == 405


def test_pipelined_responses_stay_in_order_and_close_is_honoured(node):
    def encode_request(path, extra="\r\n"):
        return f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer token\r\n{extra}".encode()

    expected = node.get("/v1/replicas/a")
    with socket.create_connection(("127.0.0.1", node.settings["api.port"]), timeout=60) as connection:
        connection.sendall(encode_request("/healthz"))
        received = b""
        while not received.endswith(b"}"):
            received += connection.recv(65_536)
        connection.sendall(
            encode_request("/v1/replicas/a", "Content-Length: 3\r\n\r\nGET")
            + encode_request("/v1/scale/a?lookahead=1d")
            + encode_request("/v1/replicas/a")
            + encode_request("/v1/replicas/a", "Connection: close\r\n\r\n")
        )
        received = connection.makefile("rb").read()
    first, scale, *rest = map(json.loads, re.findall(rb"\r\n\r\n(\{.*?\})", received))
    assert [first, *rest] == [expected] * 3 and list(scale) == ["value"]

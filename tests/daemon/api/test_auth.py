"""Tokens, TLS, and what a web page can do to a loopback node."""

import os
import signal

import pytest
import requests
from starlette.responses import Response

from glnode.daemon.api.auth import AuthMiddleware
from glnode.daemon.api.settings import ApiSettings
from glnode.daemon.peering.settings import generate_key
from tests.certificates import create_self_signed_certificate
from tests.waiting import wait_until

READ, WRITE = "hush-read", "hush-write"
EXPOSED = {"host": "0.0.0.0", "read_token": READ, "write_token": WRITE}
TESTBED = {"host": "0.0.0.0", "write_token": WRITE, "open_reads": True}


@pytest.mark.parametrize(
    ("settings", "request_line", "headers", "status"),
    [
        ({}, "POST /v1/observations", {}, 200),
        ({}, "GET /v1/state", {"host": "[::1]:8470"}, 200),
        ({}, "POST /v1/observations", {"origin": "http://localhost:8470"}, 200),
        ({}, "POST /v1/observations", {"origin": "https://site.example"}, 403),
        ({}, "POST /v1/observations", {"origin": "http://localhost:3000"}, 403),
        ({}, "POST /v1/observations", {"origin": "null"}, 403),
        ({}, "GET /v1/backup", {"sec-fetch-site": "cross-site"}, 403),
        ({}, "GET /", {"sec-fetch-site": "cross-site"}, 200),
        ({}, "GET /v1/forecast/a", {"host": "site.example:8470"}, 403),
        ({}, "GET /v1/state", {"host": "localhost.site.example", "authorization": "Bearer x"}, 403),
        ({"allowed_hosts": ["Edge.example"]}, "GET /v1/state", {"host": "edge.example"}, 200),
        ({"read_token": READ}, "POST /v1/observations", {}, 401),
        (EXPOSED, "GET /healthz", {"host": "edge.example"}, 200),
        (EXPOSED, "GET /metrics", {}, 401),
        (EXPOSED, "GET /", {"authorization": "Basic !"}, 401),
        (EXPOSED, "GET /v1/state", {"authorization": "Bearer "}, 401),
        (EXPOSED, "GET /v1/state", {"authorization": f"Bearer {READ}", "host": "edge.example"}, 200),
        (EXPOSED, "GET /v1/model", {"authorization": f"Bearer {READ}"}, 403),
        (EXPOSED, "DELETE /v1/series/a", {"authorization": f"Bearer {READ}"}, 403),
        (EXPOSED, "DELETE /v1/series/a", {"authorization": f"bearer {WRITE}"}, 200),
        (TESTBED, "GET /metrics", {"host": "node3:8000"}, 200),
        (TESTBED, "GET /metrics", {"host": "site.example"}, 403),
        (TESTBED, "GET /v1/backup", {}, 401),
        (TESTBED, "PUT /v1/faults/links", {}, 401),
    ],
)
async def test_access_rules(settings, request_line, headers, status):
    method, path = request_line.split()
    pairs = [(key.encode(), text.encode()) for key, text in {"host": "localhost:8470", **headers}.items()]
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "path": path, "headers": pairs}
    await AuthMiddleware(Response(), ApiSettings(**settings))(scope, None, send)
    assert sent[0]["status"] == status


def test_a_node_with_tls_and_tokens_protects_every_route_and_shows_no_secret(start_node, tmp_path):
    certificate, tls_key = create_self_signed_certificate(tmp_path)
    key = generate_key()
    settings = {"api.read_token": READ, "api.write_token": WRITE, "peers.keys": [key], "log_level": "debug"}
    node = start_node(settings={**settings, "api.tls_cert": certificate, "api.tls_key": tls_key})
    node.observe("a", [1, 2], step_s=900)
    node.get("/v1/forecast/a")
    node.http.headers.clear()
    for path in ("/v1/forecast/a", "/", "/docs", "/openapi.json", "/metrics"):
        assert node.request("GET", path).status_code == 401
        assert node.request("GET", path, auth=("anyone", READ)).ok
    policy = node.request("GET", "/docs", auth=("", READ)).headers["Content-Security-Policy"]
    assert policy.startswith("sandbox allow-scripts;")
    with pytest.raises(requests.ConnectionError):
        node.http.get(node.url.replace("https", "http"), timeout=60)

    paths = ("/v1/state", "/v1/peers", "/metrics", "/openapi.json", "/v1/backup")
    outputs = [node.request("GET", path, auth=("", WRITE)).content for path in paths]
    assert node.stop() == 0
    outputs += [node.log.encode(), *(file.read_bytes() for file in node.state_dir.iterdir())]
    assert not any(secret in text for text in outputs for secret in (b"hush", key.encode()))


def test_links_can_be_cut_only_where_a_setting_allows_it(start_node):
    cut = {"json": {"cut": ["b"]}}
    assert start_node().request("PUT", "/v1/faults/links", **cut).status_code == 404
    node = start_node(settings={"api.faults": True})
    assert node.request("PUT", "/v1/faults/links", **cut).ok
    assert node.get("/v1/state")["cut"] == ["b"]


def test_sighup_reloads_keys_tokens_and_the_certificate(start_node, tmp_path):
    token_file, key_file, new_key = tmp_path / "token", tmp_path / "keys", generate_key()
    token_file.write_text("first\n")
    key_file.write_text(generate_key())
    certificate, tls_key = create_self_signed_certificate(tmp_path)
    settings = {"api.tls_cert": certificate, "api.tls_key": tls_key, "peers.mdns": False}
    node = start_node(settings=settings | {"api.write_token_file": token_file, "peers.key_file": key_file})
    node.http.headers["Authorization"] = "Bearer first"
    seed = f"127.0.0.1:{node.get('/v1/state')['peer_port']}"
    peer = start_node("--seed-peer", seed, settings={"peers.keys": [new_key], "peers.mdns": False})

    token_file.write_text("second\n")
    key_file.write_text("not a key")
    os.kill(node.pid, signal.SIGHUP)
    wait_until(lambda: "not reloaded" in node.log and "keys, line 1" in node.log)
    assert node.request("GET", "/v1/state").ok

    key_file.write_text(new_key)
    create_self_signed_certificate(tmp_path)
    os.kill(node.pid, signal.SIGHUP)
    wait_until(lambda: "SIGHUP: reloaded 1 cluster key" in node.log)
    for token, status in (("first", 401), ("second", 200)):
        assert (
            requests.get(f"{node.url}/v1/state", auth=("", token), verify=certificate).status_code == status
        )
    wait_until(lambda: peer.get("/v1/state")["neighbours"])


def test_sighup_never_removes_the_last_token(start_node, tmp_path):
    config = tmp_path / "glnode.toml"
    config.write_text('api.read_token = "a"')
    node = start_node("--config", str(config))
    config.write_text("")
    os.kill(node.pid, signal.SIGHUP)
    wait_until(lambda: "no API token" in node.log)
    assert node.request("GET", "/v1/state").status_code == 401

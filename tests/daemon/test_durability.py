"""What a node's state directory survives."""

import math
import random
import resource
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress

import psutil
import pytest
import requests

from glnode.daemon import model_file
from glnode.daemon.storage.database import FILE_NAME, RESERVE_NAME
from glnode.series.observations import format_times
from tests.waiting import wait_until

HOUR, NOW = 3600, 1_772_452_800
WAVE = [round(100 + 80 * math.sin(n * math.tau / 96)) + n % 5 for n in range(96 * 7)]
STOPPED_CLOCK = {"clock.origin": NOW, "clock.speed": 0}
# Three quick updates, and then the model stays as it is.
THREE_UPDATES = {
    **STOPPED_CLOCK,
    "protocol.interval_s": 0.02,
    "protocol.stopping": "fixed",
    "protocol.max_updates": 3,
}


def start_trained_node(start_node):
    node = start_node(settings=THREE_UPDATES)
    node.observe("a", WAVE, 900, NOW)
    wait_until(lambda: node.get("/v1/state")["state"] == "STOPPED")
    return node


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_clean_stop_retains_identity_history_and_model(start_node, number):
    node = start_trained_node(start_node)
    before, model = node.get("/v1/state"), node.request("GET", "/v1/model").content
    assert node.stop(number) == 0
    assert {path.name for path in node.state_dir.iterdir()} == {FILE_NAME, RESERVE_NAME}
    after = node.start().get("/v1/state")
    assert (after["id"], after["updates"]) == (before["id"], 3)
    assert (node.request("GET", "/v1/model").content, node.history("a")) == (model, WAVE)


def test_changed_step_or_model_retains_the_history_and_going_back_finds_the_model(start_node):
    node = start_trained_node(start_node)
    model = node.request("GET", "/v1/model").content
    hourly = [sum(WAVE[n : n + 4]) for n in range(0, len(WAVE), 4)]
    for flags, history in ((["--step", "1h"], hourly), (["--profile", "paper"], WAVE)):
        node.stop()
        node.flags = flags
        assert node.start().history("a") == history
        assert node.get("/v1/forecast/a")["points"]
        wait_until(lambda: node.get("/v1/state")["model_age"])
        assert node.request("GET", "/v1/model").content != model
    node.stop()
    node.flags = []
    assert (node.start().history("a"), node.request("GET", "/v1/model").content) == (WAVE, model)


def test_second_process_on_one_directory_or_port_is_rejected_and_the_first_goes_on(start_node):
    first = start_node()
    assert (
        "in use by another glnode"
        in start_node("--state-dir", str(first.state_dir), started=False).capture_startup_error()
    )
    assert (
        "--api-port"
        in start_node(
            settings={"api.port": first.settings["api.port"]}, started=False
        ).capture_startup_error()
    )
    assert first.observe("a", [1])["accepted"] == 1


def test_damaged_or_newer_state_file_is_rejected_and_left_as_it_is(start_node):
    node = start_trained_node(start_node)
    node.stop()
    path = node.state_dir / FILE_NAME
    intact = path.read_bytes()

    def flip_bit(marker):
        index = intact.index(marker) + len(marker) + 20
        return intact[:index] + bytes([intact[index] ^ 1]) + intact[index + 1 :]

    with closing(sqlite3.connect(path)) as sql:
        (journal,) = sql.execute("SELECT records FROM journal").fetchone()
        sql.execute("PRAGMA user_version = 3")
    for content, cause in (
        (path.read_bytes(), "has format 3"),
        (b"", "damaged"),
        (b"not a database" * 500, "damaged"),
        (intact[: len(intact) // 2], "damaged"),
        (flip_bit(journal[:20]), "damaged"),
        (flip_bit(b"glnode-model"), "damaged"),
    ):
        path.write_bytes(content)
        output = node.capture_startup_error()
        assert cause in output and str(path) in output
        assert path.read_bytes() == content


def fill_disk(node):
    """Write until the disk is full, and return the series that were acknowledged."""
    for number in range(200):
        rows = [{"series": f"s{number}", "timestamp": NOW - 900 * n, "value": n} for n in range(1, 1001)]
        response = node.request("POST", "/v1/observations", json={"observations": rows})
        if not response.ok:
            assert response.status_code == 507 and "disk is full" in response.json()["detail"]
            assert node.get("/v1/state")["errors"][0]["source"] == "storage"
            assert 'glnode_problem{source="storage"} 1' in node.request("GET", "/metrics").text
            assert node.get("/v1/forecast/s0")["points"]
            return [f"s{earlier}" for earlier in range(number)]
    raise AssertionError("the disk never filled")


def assert_recovers(node, acknowledged):
    assert node.observe("later", [1], 900, NOW)["accepted"] == 1
    assert node.get("/v1/state")["errors"] == []
    node.kill()
    assert {series["name"] for series in node.start().get("/v1/series")} == {*acknowledged, "later"}
    assert all(node.history(name) == list(range(1000, 0, -1)) for name in acknowledged)


def test_file_size_limit_rejects_writes_and_loses_nothing(start_node):
    node = start_node(settings=STOPPED_CLOCK)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
    acknowledged = fill_disk(node)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert_recovers(node, acknowledged)


@pytest.mark.slow
def test_full_disk_rejects_writes_serves_on_after_a_restart_and_loses_nothing(start_node, tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=512k", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        node = start_node(settings={**STOPPED_CLOCK, "state_dir": tmp_path / "state"})
        acknowledged = fill_disk(node)
        for stop in (node.kill, node.stop):
            stop()
            with suppress(OSError), (tmp_path / "ballast").open("ab", buffering=0) as ballast:
                ballast.write(bytes(2**20))
            assert node.start().get("/v1/forecast/s0")["points"]
        subprocess.run(["mount", "-o", "remount,size=16m", tmp_path], check=True)
        assert_recovers(node, acknowledged)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_backup_of_a_running_node_restores_it(start_node):
    node = start_trained_node(start_node)
    restored = start_node(settings=THREE_UPDATES, started=False)
    restored.state_dir.mkdir()
    (restored.state_dir / FILE_NAME).write_bytes(node.request("GET", "/v1/backup").content)
    assert restored.start().get("/v1/state")["id"] == node.get("/v1/state")["id"]
    assert restored.history("a") == WAVE
    assert restored.request("GET", "/v1/model").content == node.request("GET", "/v1/model").content


def test_imported_model_is_served_and_saved_and_a_bad_one_changes_nothing(start_node):
    source, target = start_trained_node(start_node), start_node(settings=THREE_UPDATES)
    exported = source.request("GET", "/v1/model").content
    good = model_file.decode(exported)
    assert target.request("PUT", "/v1/model", data=exported).json()["model_age"] == good.model.age
    for body, cause in (
        (exported[:-9], "not a whole model file"),
        (model_file.encode(model_file.ModelFile("other", good.model, good.served)), "same profile and step"),
        (
            model_file.encode(model_file.ModelFile(good.signature, good.model, good.served[1:])),
            "wrong number",
        ),
        (
            model_file.encode(model_file.ModelFile(good.signature, good.model, good.served * math.nan)),
            "finite",
        ),
    ):
        assert cause in target.request("PUT", "/v1/model", data=body).json()["detail"]
    target.kill()
    assert target.start().request("GET", "/v1/model").content == exported


def test_stop_is_clean_with_a_client_stuck_half_way_through_an_upload(start_node):
    node = start_node()
    with socket.create_connection(("127.0.0.1", node.settings["api.port"])) as client:
        client.sendall(b"POST /v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\ntime,a\n")
        (reader,) = wait_until(psutil.Process(node.pid).children)
        assert node.observe("a", [1])["accepted"] == 1
        assert node.stop() == 0
    assert not reader.is_running()


@pytest.mark.parametrize("rounds", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_no_acknowledged_point_is_lost_to_kills_during_ingestion_and_training(start_node, rounds):
    continuous = {"protocol.interval_s": 0.01, "protocol.stopping": "fixed", "protocol.max_updates": 10**6}
    node = start_node("--step", "1h", settings={**STOPPED_CLOCK, **continuous})
    rng, series, steps = random.Random(0), 40, 2000
    # Each batch corrects a block of steps of every series to its own number, so the latest must win.
    allowed, sent = [{None} for _ in range(steps // 100)], 0

    def ingest_batches(acknowledged):
        nonlocal sent
        with suppress(requests.RequestException):
            while True:
                sent, block = sent + 1, sent * 7 % len(allowed)
                rows = [
                    {"series": f"s{row}", "timestamp": NOW - HOUR * (steps - step), "value": sent}
                    for row in range(series)
                    for step in range(100 * block, 100 * block + 100)
                ]
                allowed[block].add(sent)
                node.post("/v1/observations", {"observations": rows})
                allowed[block] = {sent}
                acknowledged.set()

    def read_blocks(name):
        points = node.get(f"/v1/history/{name}?steps={steps}")["points"]
        values = {point["timestamp"]: point["value"] for point in points}
        row = [values.get(time) for time in format_times(range(NOW - HOUR * steps, NOW, HOUR))]
        return [set(row[first : first + 100]) for first in range(0, steps, 100)]

    for _ in range(rounds):
        acknowledged = threading.Event()
        writer = threading.Thread(target=ingest_batches, args=(acknowledged,))
        writer.start()
        assert acknowledged.wait(90)
        time.sleep(rng.uniform(0, 0.5))  # the moment of the kill
        node.kill()
        writer.join()
        node.start()
        stored = read_blocks("s0")
        assert all(len(block) == 1 and block <= values for block, values in zip(stored, allowed, strict=True))
        assert read_blocks(f"s{rng.randrange(1, series)}") == stored
    assert all(read_blocks(f"s{row}") == stored for row in range(series))
    wait_until(lambda: node.get("/v1/state")["updates"])

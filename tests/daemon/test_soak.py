"""Resources level off while peers, series and a Prometheus server come and go."""

import signal
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil
import pytest

from glnode.daemon.peering.settings import generate_key
from glnode.daemon.storage.database import FILE_NAME
from tests.prometheus import Prometheus, accumulate_counter, needs_prometheus
from tests.waiting import find_free_port, wait_until

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86_400
START_S = 1_735_689_600  # 2025-01-01T00:00:00Z
CAPACITY = 10


def make_fleet_settings(seed_port):
    return {
        "step": "1h",
        "peers.keys": [generate_key()],
        "peers.mdns": False,
        "peers.seeds": [f"127.0.0.1:{seed_port}"],
    }


def measure_resources(node):
    process = psutil.Process(node.pid)
    return {
        "memory_mb": process.memory_info().rss / 1e6,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "metric_samples": node.request("GET", "/metrics").text.count("{"),
        "state_kb": (node.state_dir / FILE_NAME).stat().st_size / 1e3,
    }


def assert_levels_off(samples, **slacks):
    """Assert that each resource's maximum in the last third of `samples` is near that in the middle third."""
    third = len(samples) // 3
    middle, last = (
        {key: max(sample[key] for sample in part) for key in slacks}
        for part in (samples[third : 2 * third], samples[2 * third :])
    )
    print(f"The maxima went from {middle} to {last}")
    assert all(last[key] <= middle[key] + slack for key, slack in slacks.items()), (middle, last)


def test_resources_level_off_over_thousands_of_exchanges_with_changing_peers(start_node):
    port = find_free_port()
    fleet = make_fleet_settings(port) | {
        "peers.probe_interval_s": 0.05,
        "protocol.interval_s": 0.01,
        "protocol.stopping": "fixed",
        "protocol.max_updates": 10**6,
    }
    node, samples = start_node(settings={**fleet, "peers.port": port}), []
    wave = [50 + 40 * (hour % 24 > 8) + hour % 7 for hour in range(400)]
    node.observe("steady", wave)

    def count_exchanges():
        state = node.get("/v1/state")
        return state["messages_sent"] + state["counters"]["received"]

    for number in range(15):
        goal = count_exchanges() + 150
        peer = start_node(settings=fleet)
        peer.observe("local", wave)
        names = [f"s{number}-{index}" for index in range(20)]
        for name in names:
            node.observe(name, wave)
            node.get(f"/v1/forecast/{name}")
        wait_until(lambda: count_exchanges() >= goal)  # noqa: B023
        peer.kill()
        for name in names:
            assert node.request("DELETE", f"/v1/series/{name}").status_code == 204
        wait_until(lambda: not node.get("/v1/state")["peers_alive"])
        samples.append(measure_resources(node))
    assert_levels_off(samples, memory_mb=5, descriptors=3, threads=1, metric_samples=3)


def compute_rates(hours):
    """Return the true requests per second in each of `hours` since START_S."""
    weekly = np.where((hours // 24 + 2) % 7 < 5, 1, 0.6)
    return (120 + 80 * np.sin(hours * np.pi / 12)) * weekly * (1 + hours / 20_000)


def post_hours(node, names, first_hour, counts):
    rows = [
        {"series": name, "timestamp": START_S + HOUR * hour, "value": count}
        for name in names
        for hour, count in enumerate(counts.tolist(), first_hour)
    ]
    assert node.post("/v1/observations", {"observations": rows})["skipped"] == 0


def assert_replicas_fit(node, name, hour, factor=1):
    """The count serves the coming hour, and is at most 50% above what that or the last hour needs."""
    last, coming = compute_rates(np.array([hour - 1, hour])) / CAPACITY
    replicas = node.get(f"/v1/replicas/{name}")["replicas"]
    assert 0.97 * factor * coming <= replicas <= 1.5 * max(last, factor * coming) + 1, (name, hour)


def has_current_history(node, name, expected):
    response = node.request("GET", f"/v1/history/{name}?steps={len(expected)}")
    return response.ok and [point["value"] for point in response.json()["points"]] == pytest.approx(
        expected, rel=1e-3
    )


@needs_prometheus
def test_three_nodes_give_the_right_replicas_and_level_off_through_a_year(start_node, tmp_path):
    first_hour, round_hours, round_count = 21 * 24, 97, 90  # each round ends at another hour of the day
    hours = np.arange(first_hour + round_hours * round_count)
    counts = np.round(compute_rates(hours) * HOUR * np.random.default_rng(0).normal(1, 0.02, len(hours)))
    counter = accumulate_counter(np.repeat(counts / 4, 4))
    prometheus = Prometheus(tmp_path).load(
        START_S + 900 * np.arange(len(counter)), {'requests_total{job="shop"}': counter}
    )
    port = find_free_port()
    fleet = make_fleet_settings(port) | {
        "clock.origin": START_S + first_hour * HOUR + 30,
        "clock.speed": 0,
        "history.retention": "28d",
        "history.max_series": 8,
        "protocol.interval_s": 5,
        "policy.capacity": CAPACITY,
        "prometheus.url": prometheus.url,
        "prometheus.counter": "requests_total",
        "prometheus.label": "job",
        "prometheus.scrape_interval": "15m",
    }
    with ExitStack() as stack:
        stack.enter_context(prometheus)
        nodes = [start_node(settings=fleet | {"peers.port": peer_port}) for peer_port in (port, 0, 0)]
        samples, hour = [], first_hour
        for node in nodes:
            post_hours(node, ["web"], 0, counts[:hour])
        for number in range(1, round_count + 1):
            hour += round_hours
            if number % 30 == 5:
                prometheus.stop()
            if number % 30 == 10:
                prometheus.start()
            if number % 15 == 0:  # the first node never restarts, so that a leak in it shows
                node = nodes[1 + number // 15 % 2]
                node.stop(signal.SIGKILL if number % 45 else signal.SIGTERM)
                node.start()
            for node in nodes:
                node.advance_clock(round_hours * HOUR)
                names = ["web", *(f"preview-{index}" for index in range(number, number + 2))]
                post_hours(node, names, hour - round_hours, counts[hour - round_hours : hour])
                assert_replicas_fit(node, "web", hour)
            if number % 5 == 0:
                node, start_s = nodes[number // 5 % 3], START_S + hour * HOUR
                event = node.post(
                    "/v1/events", {"kind": "planned", "start": start_s, "end": start_s + HOUR, "factor": 3}
                )
                assert_replicas_fit(node, "web", hour, factor=3)
                assert node.request("DELETE", f"/v1/events/{event['id']}").ok
                node.post(
                    "/v1/events", {"kind": "ignore", "start": start_s - 9 * HOUR, "end": start_s - 6 * HOUR}
                )
                samples.append(measure_resources(nodes[0]))
            if number % 30 == 0:
                for node in nodes:
                    wait_until(partial(has_current_history, node, "shop", counts[hour - 600 : hour]))
                    assert_replicas_fit(node, "shop", hour)
        for node in nodes:
            assert node.history("web") == counts[hour - 28 * 24 - 1 : hour].tolist()
            assert node.request("GET", "/v1/history/preview-2").status_code == 404
            wait_until(lambda: node.get("/v1/state")["peers_alive"] == 2)  # noqa: B023
            wait_until(lambda: not node.get("/v1/state")["errors"])  # noqa: B023
    assert_levels_off(samples, memory_mb=5, descriptors=3, threads=1, metric_samples=3, state_kb=60)

"""A file played on the data clock."""

import numpy as np

from glnode.daemon.sources.replay import repeat_panel
from glnode.series.files import write_panel
from glnode.series.panel import Panel
from tests.waiting import wait_until

HOUR, START = 3600, 1_600_041_600


def make_ramp(steps):
    return Panel(("a", "b"), START, HOUR, np.arange(steps) + np.array([[0.0], [1000.0]]))


def start_replay(tmp_path, start_node, steps, preloaded, speed):
    write_panel(make_ramp(steps), tmp_path / "load.csv")
    settings = {"replay.file": tmp_path / "load.csv", "replay.series": ["a"], "clock.speed": speed}
    return start_node("--step", "1h", settings={**settings, "clock.origin": START + preloaded * HOUR})


def test_repetition_preserves_the_day_of_the_week():
    repeated = repeat_panel(make_ramp(400), 399, 740)
    assert repeated.start_s == START + 399 * HOUR
    assert repeated.values[0].tolist() == [399, *range(64, 400), *range(64, 68)]


def test_stopped_clock_loads_only_the_rows_before_it(tmp_path, start_node):
    node = start_replay(tmp_path, start_node, steps=48, preloaded=30, speed=0)
    assert [series["name"] for series in node.get("/v1/series")] == ["a"]
    assert node.history("a") == list(range(30))
    assert not node.get("/v1/forecast/a")["stale"]


def test_the_clock_and_the_replay_continue_after_a_kill_with_no_hole(tmp_path, start_node):
    node = start_replay(tmp_path, start_node, steps=2400, preloaded=2390, speed=10 * HOUR)
    wait_until(lambda: len(node.history("a")) > 2400)
    before = len(node.history("a"))
    node.kill()
    history = node.start().history("a")
    assert len(history) >= before
    assert history[-2000:] == repeat_panel(make_ramp(2400), 0, len(history)).values[0, -2000:].tolist()

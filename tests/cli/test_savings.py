"""`glnode savings`, from each source to its three files."""

import base64
import json
import re
import shutil
import time
import tomllib
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from glnode.cli.savings import app
from glnode.common.errors import InputError
from glnode.scaling.settings import PolicySettings
from glnode.series.files import write_panel
from tests.prometheus import Prometheus, needs_prometheus
from tests.sim.savings.loads import START_S, generate_counts

NAMES = ("<script>alert(1)</script>", "=1+1", 'größe, "$\\x$"')
POLICIES = ["glnode", "hpa", "hpa_tuned", "keda", "keda_tuned", "knative", "knative_tuned"]


def run_savings(output_directory, *flags):
    result = CliRunner().invoke(
        app, ["--out", str(output_directory), *map(str, flags)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.output, json.loads((output_directory / "savings.json").read_text())


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "load.csv"
    write_panel(generate_counts(600, NAMES), path)
    return path


@pytest.fixture(scope="module")
def output_directory(data_path):
    directory = data_path.parent / "out"
    flags = "--capacity", 10, "--startup", "2m", "--price", 0.5, "--set", "policy.series.g*.capacity=20"
    output, savings = run_savings(directory, "--data", data_path, *flags)
    assert savings["summary"] in output
    return directory


def test_replicas_file_has_every_policy_for_last_fifth(output_directory):
    rows = pd.read_csv(output_directory / "replicas.csv")
    assert list(rows.columns) == ["policy", "series", "timestamp", "replicas"]
    assert rows.policy.unique().tolist() == POLICIES
    assert set(rows.series) == {NAMES[0], "'=1+1", NAMES[2]}
    assert (rows.timestamp.min(), len(rows)) == ("2026-01-05T08:00:00Z", 7 * 3 * 120)
    savings = json.loads((output_directory / "savings.json").read_text())
    hours = rows.groupby("policy").replicas.sum() / 60
    assert {name: savings["total"][name]["replica_hours"] for name in POLICIES} == pytest.approx(
        hours.to_dict()
    )
    assert [entry["capacity"] for entry in savings["series"].values()] == [10, 10, 20]


def test_report_escapes_names(output_directory):
    page = (output_directory / "report.html").read_text()
    assert "<script" not in page
    charts = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall('base64,(.*?)"', page)]
    assert set(NAMES) <= {text for chart in charts for text in chart.itertext()}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_shows_result_charts_and_valid_settings(output_directory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((output_directory / "report.html").as_uri())
        assert page.inner_text("h1") == json.loads((output_directory / "savings.json").read_text())["summary"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert set(page.locator("#services td.name").all_inner_texts()) == set(NAMES)
        config = tomllib.loads(page.inner_text("#config"))
    assert config["step"] == "1m"
    expected = PolicySettings(capacity=10, startup=120, price=0.5, series={"g*": {"capacity": 20}})
    assert PolicySettings(**config["policy"]) == expected


def test_rates_with_unit_and_rows_finer_than_minute_are_read(tmp_path):
    rows = "".join(f"{START_S + 15 * index},50 req/s\n" for index in range(400))
    (tmp_path / "rates.csv").write_text("time,api\n" + rows)
    _, savings = run_savings(tmp_path, "--data", tmp_path / "rates.csv", "--capacity", 10)
    assert (savings["row_seconds"], savings["total"]["hpa"]["requests"]) == (60, pytest.approx(50 * 60 * 20))


def test_idle_and_constant_series_give_finite_report(tmp_path):
    (tmp_path / "idle.csv").write_text("time,idle\n" + "".join(f"{START_S + 60 * i},0\n" for i in range(50)))
    _, savings = run_savings(tmp_path, "--data", tmp_path / "idle.csv", "--capacity", 1, "--min-replicas", 0)
    assert (savings["total"]["glnode"]["replica_hours"], savings["series"]["idle"]["verdict"]) == (
        0,
        "no_gain",
    )
    assert not re.search(r"\b(nan|inf)\b", re.sub('base64,.*?"', "", (tmp_path / "report.html").read_text()))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Pass --capacity"),
        (("--capacity", "0"), "--capacity 0 .*greater than 0"),
        (("--capacity", "1", "--startup", "soon"), "--startup soon"),
        (("--capacity", "1", "--from", "2030-01-01"), "--from 2030-01-01T00:00:00Z is outside the data"),
        (("--capacity", "1", "--from", "yesterday"), "--from: .*yesterday"),
        (("--capacity", "1", "--baseline", "lambda"), "'lambda' is not one of"),
        (("--capacity", "1", "--url", "http://127.0.0.1:1"), "only one of"),
        (("--capacity", "1", "--events", "events.json"), "event 1: end 1970.* is not after start"),
    ],
)
def test_invalid_input_is_named_and_writes_no_file(data_path, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.json").write_text('[{"kind": "ignore", "start": 120, "end": 60}]')
    with pytest.raises(InputError, match=message):
        run_savings(tmp_path / "out", "--data", data_path, *flags)
    assert not list(tmp_path.glob("out/*"))


def test_node_gives_same_result_as_file_with_its_own_settings(start_node, tmp_path):
    rows = generate_counts(600)
    write_panel(rows, tmp_path / "load.csv")
    settings = {"step": "15m", "clock.origin": START_S + 600 * 60, "clock.speed": 0, "policy.capacity": 10}
    node = start_node(settings=settings)
    node.observe("shop", rows.values[0].tolist(), 60, START_S + 600 * 60)
    _, from_node = run_savings(tmp_path, "--url", node.url)
    _, from_file = run_savings(tmp_path, "--data", tmp_path / "load.csv", "--capacity", 10, "--step", "15m")
    assert (from_node["step_seconds"], from_node["row_seconds"]) == (900, 60)
    assert from_node["total"] == from_file["total"]


@needs_prometheus
def test_prometheus_counter_is_replayed_by_minute(tmp_path):
    times_s = int(time.time()) // 60 * 60 + 15 * np.arange(-4 * 300, 1)
    counters = {
        f'requests_total{{job="{job}"}}': rate * (times_s - times_s[0])
        for job, rate in (("a", 70), ("b", 35))
    }
    with Prometheus(tmp_path / "prometheus").load(times_s, counters) as server:
        flags = "--prometheus", server.url, "--counter", "requests_total", "--label", "job", "--capacity", 10
        _, savings = run_savings(tmp_path, *flags)
    accounts = [savings["series"][job]["policies"]["hpa"] for job in "ab"]
    assert [account["replica_hours"] / account["observed_hours"] for account in accounts] == pytest.approx(
        [10, 5]
    )
    assert accounts[0]["observed_hours"] == pytest.approx(1, abs=0.1)

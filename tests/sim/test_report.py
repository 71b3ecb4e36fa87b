import base64
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import networkx as nx
import pandas as pd
import pytest

from glnode.sim.backtest import simulate
from glnode.sim.settings import simulation_settings
from glnode.sim.sites import Sites
from tests.sim.toys import generate_waves

NAMES = ("<script>alert(1)</script>", "=1+1", 'größe, "$\\x$"', "負荷/a.b")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report")
    graph = nx.cycle_graph(NAMES)
    graph.graph["name"] = "<b>ring</b>"
    sites = Sites.of(replace(generate_waves(4), names=NAMES), graph, "<i>load</i>.csv")
    simulate(
        sites,
        simulation_settings({"protocol": {"max_updates": 3}}),
        "gossip,central,naive",
        0,
        output_directory,
    )
    return output_directory


def test_names_are_escaped_in_page_charts_and_csv(output_directory):
    page = (output_directory / "report.html").read_text()
    assert not re.search("<script|<i>|<b>ring", page)
    charts = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall('base64,(.*?)"', page)]
    assert set(NAMES) <= {text for chart in charts for text in chart.itertext()}
    assert set(pd.read_csv(output_directory / "forecasts.csv").series) == {*NAMES, "'=1+1"} - {"=1+1"}


@pytest.mark.slow
def test_browser_renders_every_chart_and_requests_no_other_file(output_directory):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((output_directory / "report.html").as_uri())
        assert page.inner_text("h1") == "<i>load</i>.csv"
        assert page.locator("#methods td:first-child").all_inner_texts() == ["gossip", "central", "naive"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert console_messages == []

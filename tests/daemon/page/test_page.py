"""The status page of real nodes, in Chromium."""

import os
import re
import shlex
import shutil
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from glnode.daemon.peering.settings import generate_key
from tests.waiting import find_free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NOW_S = 1_767_614_400  # Monday 5 January 2026, 12:00 UTC
FROZEN_CLOCK = {"step": "1h", "clock.origin": NOW_S, "clock.speed": 0}
WAVE = (3600 * (100 + 50 * np.sin(np.arange(400) * np.pi / 12))).round().tolist()

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def open_page(browser):
    """Open a node's page. A script error, a CSP violation or a request to another host fails the test."""
    pages, violations = [], []

    def navigate(node, fragment="", **options):
        page = browser.new_page(timezone_id="UTC", **options)
        page.on("pageerror", violations.append)
        page.on(
            "console",
            lambda message: re.search("Policy|Trusted", message.text) and violations.append(message),
        )
        page.on("request", lambda request: request.url.startswith(node.url) or violations.append(request.url))
        page.goto(f"{node.url}/{fragment}")
        pages.append(page)
        return page

    yield navigate
    for page in pages:
        page.context.close()
    assert not violations


def get_tile(page, title):
    return page.locator(".tile").filter(has=page.locator("p:first-child", has_text=re.compile(f"^{title}$")))


def hover_chart(page, fraction):
    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + fraction * box["width"], box["y"] + 100)
    return page.locator(".tooltip")


def test_empty_node_shows_ingest_commands_then_updates_without_reload(start_node, open_page):
    node = start_node(settings=FROZEN_CLOCK)
    page = open_page(node)
    expect(page.locator("#welcome")).to_contain_text(f"glnode ingest requests.csv --url {node.url}")
    expect(page.locator("#peers")).to_contain_text("This node runs alone")
    expect(page.locator("#badges")).to_contain_text("links not shaped")

    subprocess.run(shlex.split(page.locator("#post-command").inner_text()), check=True, capture_output=True)
    expect(get_tile(page, "Load")).to_contain_text("12/s")
    expect(page.locator("#accounts")).to_contain_text("Set policy.capacity")

    node.observe("checkout", WAVE, end_s=NOW_S)
    expect(page.locator("#chart path.band")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator("#errors")).to_contain_text("Repeating the last value")
    expect(page.locator("#progress")).to_contain_text("Validation loss")


def test_chart_shows_each_value_at_its_time_and_a_gap_as_a_gap(start_node, open_page):
    node = start_node(settings=FROZEN_CLOCK)
    node.observe("a", [77 * 3600, *[40 * 3600] * 19], end_s=NOW_S - 28 * 3600)
    node.observe("a", [40 * 3600] * 18, end_s=NOW_S)
    page = open_page(node)
    expect(page.locator("#chart path.actual")).to_have_count(2)
    expect(get_tile(page, "Next 1 h")).to_contain_text("12:00")
    expect(hover_chart(page, 0.01)).to_have_text(re.compile("Sat,? 3 Jan, 12:00Observed77"))
    expect(hover_chart(page, 0.42)).to_contain_text("no data")
    expect(hover_chart(page, 0.999)).to_have_text(re.compile("Tue,? 6 Jan, 03:00Forecast"))

    page.get_by_role("button", name="7 d").click()
    expect(page.get_by_role("button", name="7 d")).to_have_attribute("aria-pressed", "true")


def test_chart_shows_past_forecasts_four_weeks_and_tomorrows_peak(start_node, open_page):
    node = start_node(settings=FROZEN_CLOCK)
    hours = np.arange(-30 * 24, 0) + 12
    node.observe("a", (3600 * np.where(hours % 24 == 18, 300, 100)).tolist(), end_s=NOW_S)
    page = open_page(node)
    peak_tile = get_tile(page, "Tomorrow's peak")
    expect(peak_tile).to_contain_text("at 18:00")
    assert float(peak_tile.locator("b").inner_text().removesuffix("/s")) == pytest.approx(300, rel=0.1)
    expect(page.locator("#chart path.past-forecast")).to_have_count(1)
    expect(hover_chart(page, 0.3)).to_contain_text(re.compile(r"Observed\d+Forecast\d+"))
    page.get_by_role("button", name="28 d").click()
    expect(hover_chart(page, 0.01)).to_contain_text("8 Dec, 12:00")


def test_replicas_and_dry_run_match_api(start_node, open_page):
    settings = {
        "step": "1m",
        "clock.origin": NOW_S,
        "clock.speed": 0,
        "policy.capacity": 10,
        "policy.price": 6,
    }
    node = start_node(settings=settings)
    for minute in range(-6, 1):
        node.observe("a", [6300] * 200, 60, NOW_S + 60 * minute)
        count = node.get("/v1/replicas/a")
    total = node.get("/v1/savings")["total"]
    page = open_page(node)
    expect(get_tile(page, "Replicas").locator("b")).to_have_text(str(count["replicas"]))
    expect(get_tile(page, "Replicas")).to_contain_text(count["reason"].partition(", ")[2])
    saving = 1 - total["glnode"]["replica_hours"] / total["hpa"]["replica_hours"]
    expect(get_tile(page, "Dry run")).to_contain_text(f"{saving:.0%} fewer")
    # Six minutes of 15 replicas, at 6 an hour.
    expect(page.get_by_role("row", name="Cost, USD").locator("td").last).to_have_text("9")


def test_events_are_added_and_deleted_with_write_token(start_node, open_page):
    tokens = {"api.read_token": "reader", "api.write_token": "writer"}
    node = start_node(settings={**FROZEN_CLOCK, **tokens, "policy.capacity": 10})
    node.observe("shop.eu", WAVE, end_s=NOW_S)
    page = open_page(node, http_credentials={"username": "anyone", "password": "reader"})
    page.get_by_role("button", name="Add an event").click()
    fields = {
        "Series or": "sh[!x]p.*",
        "Start": "2026-01-05T12:00",
        "End": "2026-01-05T11:00",
        "Floor": "900",
        "Note": "<b>sale",
    }
    for label, text in fields.items():
        page.locator("#event-form").get_by_label(label).fill(text)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#event-error")).to_contain_text("api.write_token")
    page.get_by_label("Write token").fill("writer")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#event-error")).to_contain_text("is not after start")
    assert node.get("/v1/events") == []

    page.locator("#event-form").get_by_label("End").fill("2026-01-05T15:00")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#event-list")).to_contain_text("at least 900/s · sh[!x]p.* · <b>sale")
    expect(page.locator("#chart rect.planned")).to_be_visible()
    expect(get_tile(page, "Replicas").locator("b")).to_have_text("90")
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#event-list")).to_contain_text("No events")
    assert node.get("/v1/events") == []


def test_names_are_escaped(start_node, open_page):
    names = ["a/b.c", "=1+1", "<b>", "größe", '"><img src=x onerror=alert(1)>', "50% a?b#c&d"]
    node = start_node(settings={**FROZEN_CLOCK, "name": "<i>site</i>"})
    for level, name in enumerate(names, 1):
        node.observe(name, [3600 * level] * 30, end_s=NOW_S)
    page = open_page(node)
    expect(page.locator("h1")).to_have_text("<i>site</i>")
    for level, name in enumerate(names, 1):
        page.locator("#series").get_by_title(name, exact=True).click()
        expect(page.locator("#selected")).to_have_text(name)
        expect(get_tile(page, "Load").locator("b")).to_have_text(f"{level}/s")
    assert page.locator("main img, h1 i").count() == 0


def test_one_of_two_thousand_series_is_found_on_a_phone(start_node, open_page):
    node = start_node(settings=FROZEN_CLOCK)
    rows = [
        {
            "series": f"a-function-with-a-long-name-{index}",
            "timestamp": NOW_S - 3600 * age,
            "value": 3600 * index,
        }
        for index in range(2000)
        for age in (1, 2, 3)
    ]
    node.post("/v1/observations", {"observations": rows})
    page = open_page(node, viewport={"width": 360, "height": 740}, color_scheme="dark")
    expect(page.locator("#matches")).to_have_text("100 of 2,000, busiest first")
    expect(page.locator("#selected")).to_have_text("a-function-with-a-long-name-1999")
    page.get_by_role("searchbox").fill("NAME-765")
    page.locator("#series a").click()
    expect(get_tile(page, "Load")).to_contain_text("765/s")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_stale_series_and_series_without_closed_step_are_labelled(start_node, open_page):
    node = start_node(settings=FROZEN_CLOCK)
    node.observe("old one", WAVE, end_s=NOW_S - 86_400)
    node.observe("new", [5], end_s=NOW_S + 3600)
    expect(open_page(node, f"#series={quote('old one')}").locator("#method")).to_contain_text("stale")
    node.observe("fresh", WAVE, end_s=NOW_S)
    page = open_page(node, "#series=new")
    expect(page.locator("#chart")).to_contain_text("closed")
    page.get_by_label("stale").check()
    expect(page.locator("#series bdi")).to_have_text(["old one"])


def test_paper_profile_has_a_forecast_and_no_band(start_node, open_page):
    node = start_node(settings={**FROZEN_CLOCK, "profile": "paper"})
    node.observe("a", WAVE[:50], end_s=NOW_S)
    page = open_page(node)
    expect(page.locator("#chart circle.forecast")).to_be_visible()
    expect(page.locator("#chart path.band, #band-legend:visible")).to_have_count(0)


def test_read_token_opens_page_and_source_error_is_displayed(start_node, open_page):
    source = {"url": f"http://127.0.0.1:{find_free_port()}", "query": "up", "label": "job"}
    settings = {f"prometheus.{name}": value for name, value in source.items()}
    node = start_node(settings={**settings, "api.read_token": "reader"})
    page = open_page(node, http_credentials={"username": "anyone", "password": "reader"})
    expect(page.locator("#problems")).to_contain_text("Connection refused")
    assert node.request("GET", "/").status_code == 401


def test_page_tracks_failed_neighbour_and_restarted_node(start_node, open_page):
    fleet = {"peers.keys": [generate_key()], "peers.mdns": False, "peers.probe_interval_s": 0.3}
    node = start_node(settings={**fleet, "peers.shaping": "emulated"})
    page = open_page(node)
    expect(page.locator("#peers")).to_contain_text("No neighbour found yet")
    expect(page.locator("#badges")).to_contain_text("links emulated")

    seed = f"127.0.0.1:{node.get('/v1/state')['peer_port']}"
    start_node("--seed-peer", seed, settings={**fleet, "peers.keys": [generate_key()]})
    expect(page.locator("#peers")).to_contain_text("rejected peers (key")
    other = start_node("--seed-peer", seed, settings={**fleet, "name": "harbour"})
    expect(page.get_by_role("row", name="harbour")).to_contain_text(re.compile(r"alive[\d.]+ ms"))
    other.kill()
    expect(page.get_by_role("row", name="harbour")).to_contain_text("down")

    node.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not respond")
    node.start()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_browser_rejects_string_as_markup(start_node, browser):
    page = browser.new_page()
    page.goto(start_node().url)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    page.close()

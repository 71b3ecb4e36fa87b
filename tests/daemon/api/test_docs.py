"""`/docs` in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_docs_page_shows_every_route_and_requests_nothing_else(start_node):
    node, requested_urls = start_node(), []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("request", lambda request: requested_urls.append(request.url[:100]))
        page.goto(f"{node.url}/docs")
        page.get_by_text("/v1/replicas/{series}").click()
        page.get_by_text("14, for 262 requests/s").first.wait_for()
        paths = set(page.locator(".opblock-summary-path").evaluate_all("all => all.map(e => e.dataset.path)"))
    assert paths == set(node.get("/openapi.json")["paths"])
    assert [url for url in requested_urls if not url.startswith("data:")] == [f"{node.url}/docs"]

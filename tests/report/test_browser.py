"""The pages in headless Chromium. Set W2C_SCREENSHOTS to a folder to keep a picture of each."""

import os
import shutil
from pathlib import Path

import pytest

from w2c.report.command import report_runs

playwright = pytest.importorskip("playwright.sync_api")
FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of a folder offline, and fails on any error or request that the page makes."""
    page, problems = browser.new_page(offline=True, viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def open_report(folder):
        page.goto(report_runs(folder, out=tmp_path).files[0].as_uri())
        return page

    yield open_report
    page.close()
    assert not problems


@pytest.mark.parametrize("name", [*sorted(path.name for path in FIXTURES.iterdir()), "."])
def test_pictures_load_and_nothing_spills_over(show, name):
    page = show(FIXTURES / name)
    if folder := os.environ.get("W2C_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name.replace('.', 'sweep')}.png", full_page=True)
    assert page.locator("table" if name.startswith("compile") else "img, canvas").count() > 0  # compile has no plots.
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (1200, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_click_opens_a_head(show):
    page = show(FIXTURES / "heads")
    button = page.locator(".grid button:not([aria-pressed=true])").last
    name = button.get_attribute("data-head")
    before = page.evaluate("document.querySelector('canvas').toDataURL()")
    button.click()
    assert page.locator("section.head:visible").get_attribute("id") == name
    assert page.evaluate("document.querySelector('canvas').toDataURL()") != before

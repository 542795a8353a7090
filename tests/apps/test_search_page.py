"""The search page, in headless Chromium."""

import shutil

import pytest
from search_servers import TOKEN, documents, serving

from raymr.apps.search.client import Client

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH"),
]
FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"
MARKUP = "<img src=x onerror=alert(1)>"
TEXTS = {
    MARKUP: f"🐋🐋 <b>Whale</b> {MARKUP} sea",
    "long/" + "name" * 40: "whale " * 3 + "filler " * 500,
    **{f"fish{number:02}": "fish" for number in range(25)},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with (
        serving(folder, RAYMR_SEARCH_TOKEN=TOKEN, RAYMR_SERVICE="none") as server,
        playwright.sync_playwright() as driver,
    ):
        Client(server.url, TOKEN).add(documents(folder / "files", TEXTS))
        flags = [f"--disable-{flag}" for flag in FLAGS]
        with driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ) as browser:
            yield server, browser


@pytest.fixture
def page(site):
    server, browser = site
    page = browser.new_page(http_credentials={"username": "", "password": TOKEN})
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(server.url)
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith(server.url)] == []


def test_results_come_as_one_types_and_stay_text(page):
    page.keyboard.type("whale")

    expect(page.locator(".name")).to_have_text([list(TEXTS)[1], MARKUP])
    expect(page.locator(".snippet").last).to_have_text(TEXTS[MARKUP])
    assert page.locator("li").last.locator("mark").all_text_contents() == ["Whale"]
    expect(page.locator(".counts")).to_have_text(["whale 3", "whale 1"])
    expect(page.locator("#size")).to_have_text("27 documents indexed")
    assert page.locator("img, .snippet b").count() == 0


def test_the_options_change_the_results_and_outlast_a_reload(page):
    page.keyboard.type("whale sea")
    page.get_by_text("Relevance").click()
    expect(page.locator(".name")).to_have_text([MARKUP, list(TEXTS)[1]])
    page.get_by_label("All words").check()
    expect(page.locator(".name")).to_have_text([MARKUP])
    page.reload()

    expect(page.locator(".name")).to_have_text([MARKUP])
    expect(page.locator(".score")).to_contain_text("score")


def test_the_keyboard_is_enough(page):
    page.keyboard.type("fish")
    expect(page.locator("li")).to_have_count(20)
    for key in ["ArrowDown"] * 21 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("li:focus .name")).to_have_text("fish20")
    expect(page.locator("#more")).to_be_hidden()
    page.keyboard.press("/")
    page.keyboard.press("Escape")

    expect(page.locator("li")).to_have_count(0)


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.keyboard.type("whale")
    expect(page.locator("li")).to_have_count(2)

    assert page.evaluate("document.documentElement.scrollWidth") <= 320

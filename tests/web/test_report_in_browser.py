"""The HTML report in headless Chromium."""

import shutil

import pytest

from tests.support.auditing import split_cases
from tests.support.repos import CASES, CONFIG, OUTPUTS, cases, outputs

pytestmark = pytest.mark.slow

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.fail("these tests need chromium on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def open_report(browser, repo):
    """Opens a report. The test fails on any console message, dialog, or request for another file."""
    context, events = browser.new_context(offline=True), []

    def open_page(*args):
        path = repo.path.with_name("report.html")
        done = repo.evreg("report", *args, "-o", path)
        assert done.code == 0, done
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: events.append(found))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert events == []


@pytest.fixture
def comparison(repo):
    """Sixty cases: c000 to c009 regress, c010 errors, and c040 and c041 improve."""

    def replies(tool, **faults):
        trace = [{"name": tool, "arguments": {"id": 1}, "result": "found"}]
        rows = outputs(60, trace=trace, latency_ms=100, cost=0.01, **faults)
        return [row | {"text": f"The answer is {row['text']} today"} if "text" in row else row for row in rows]

    checks = [{"name": "correct", "type": "contains"}]
    repo.project(split_cases(60), replies("lookup", wrong=[40, 41, 50]), suite={"checks": checks}).record()
    repo.branch().record({OUTPUTS: replies("search", wrong=[*range(10), 50], errors=[10])})


def listed(page):
    return page.locator(".case button").all_inner_texts()


def test_filters_search_and_pages(open_report, comparison):
    page = open_report("HEAD", "main")
    assert page.inner_text("h1") == "Block"
    assert listed(page)[:11] == [f"c{i:03}" for i in range(11)]

    page.get_by_role("button", name="Next").click()
    assert page.inner_text("[role=status]") == "Cases 26 to 50 of 60"
    for name, value, expected in (
        ("status", "improved", ["c040", "c041"]),
        ("status", "errored", ["c010"]),
        ("status", "failed", [*(f"c{i:03}" for i in range(11)), "c050"]),
        ("slice", "category=shipping", ["c050"]),
    ):
        page.select_option(f"[name={name}]", value)
        assert listed(page) == expected
    page.select_option("[name=status]", "")
    page.select_option("[name=check]", "correct")
    assert listed(page) == ["c050"]

    page.reload()
    page.fill("[name=search]", "OUTAGE")
    assert listed(page) == ["c010"]
    page.fill("[name=search]", "no such words")
    assert (listed(page), page.inner_text("[role=status]")) == ([], "No case matches.")


def test_outputs_and_traces_stand_side_by_side_with_differences_marked(open_report, comparison):
    page = open_report("HEAD", "main")

    assert page.locator(".side del").all_inner_texts() == ["yes", "lookup"]
    assert page.locator(".side ins").all_inner_texts() == ["no", "search"]
    before, after = (side.bounding_box() for side in page.locator(".side").all())
    assert before["y"] == after["y"] and before["x"] + before["width"] < after["x"]


def test_the_case_table_works_from_the_keyboard(open_report, comparison):
    page = open_report("HEAD", "main")

    page.keyboard.press("/")
    page.keyboard.type("c04")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)

    assert page.locator("[aria-expanded=true]").all_inner_texts() == ["c040", "c041"]


def test_dark_narrow_and_printed_pages(open_report, comparison):
    def is_dark(page):
        red = page.evaluate("getComputedStyle(document.body).backgroundColor").removeprefix("rgb(").split(",")[0]
        return int(red) < 128

    for args in (("HEAD", "main"), ("main",), ("--history",)):
        page = open_report(*args)
        page.set_viewport_size({"width": 340, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert not is_dark(page)
        page.emulate_media(color_scheme="dark")
        assert is_dark(page)
        page.emulate_media(media="print")
        assert not is_dark(page) and not page.is_visible("nav")

    page = open_report()
    page.get_by_role("button", name="Dark").click()
    assert is_dark(page)


def test_markup_templates_and_control_characters_stay_text(open_report, repo):
    markup = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!-- {{ 7*7 }} ${7*7} {% raw %}"
    controls, spelt = "\x00\x1b[31m\u202e\ud800", "\\x00\\x1b[31m\\u202e\\ud800"
    row = {"id": "<b>id</b>", "input": markup, "expected": "yes", "category": markup}
    reply = {"id": row["id"], "text": markup + controls, "trace": [{"name": markup, "arguments": {}, "result": markup}]}
    repo.project([row, *cases(1, category="plain")], [reply | {"text": "yes"}, *outputs(1)]).record()
    repo.branch().update(CONFIG, systems={"bot": {"replay": OUTPUTS, "model": {"id": markup.replace("$", "")}}})
    repo.commit({OUTPUTS: [reply, *outputs(1)]}, message=markup)
    repo.run()

    page = open_report("HEAD", "main")
    assert listed(page)[0] == "<b>id</b>"
    assert page.locator(".side > pre").last.inner_text() == markup + spelt
    assert page.locator(".detail dd").first.inner_text() == markup
    assert f"category={markup}" in page.inner_text("main")
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 2)

    page = open_report("--history")
    assert "<script>alert(1)</script>" in page.inner_text("main")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_ten_thousand_cases_are_searchable_and_only_a_page_of_them_is_drawn(open_report, repo):
    rows = [{"id": f"c{i:03}", "input": f"question {i} ends", "expected": "yes"} for i in range(10_000)]
    repo.project(rows).record()
    repo.branch().record({CASES: rows, OUTPUTS: outputs(10_000, wrong=range(0, 10_000, 7))})

    page = open_report("HEAD", "main")

    assert page.inner_text("[role=status]") == "Cases 1 to 25 of 10,000"
    assert page.locator("*").count() < 1000
    page.fill("[name=search]", "question 9999")
    assert listed(page) == ["c9999"]

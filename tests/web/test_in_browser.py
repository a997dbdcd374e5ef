"""The viewer and the static reports in headless Chromium. Nothing here uses the mouse, except to follow a chart."""

import re
from urllib.parse import urlsplit

import pytest

from tests.support.browser import chromium, served_by_process
from tests.support.judged import LABELS, calibrate, judged_project, replies
from tests.support.repos import Repo, outputs
from tests.web import projects
from tests.web.projects import HOSTILE_ID, LONG_ANSWER, MARKUP, REGRESSIONS, SPELT_OUT

pytestmark = pytest.mark.slow

PHONE, DESKTOP = {"width": 340, "height": 700}, {"width": 1280, "height": 800}
COMPARISON = "compare?candidate=HEAD&baseline=main&suite=qa"
# Each page of the viewer that is also a report, and the arguments that write it.
REPORTS = {
    "run?name=main&suite=qa": ("main",),
    COMPARISON: ("HEAD", "main"),
    "history?revision=main&suite=qa": ("main", "--history"),
}
RUN, _, HISTORY = REPORTS


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return projects.build(Repo.create(tmp_path_factory.mktemp("shared") / "shop"))


@pytest.fixture(scope="module")
def viewer(project):
    with served_by_process(project) as running:
        yield running


@pytest.fixture
def open_tab(browser):
    """The test fails on any script error or dialog, and on a request to any other host or file."""
    context, events = browser.new_context(viewport=DESKTOP), []

    def opened(address):
        tab, own = context.new_page(), urlsplit(address)
        for event in ("pageerror", "dialog"):
            tab.on(event, lambda found: events.append(found))
        tab.on("console", lambda line: "Failed to load resource" in line.text or events.append(line))
        allowed = f"http://{own.netloc}/" if own.netloc else f"file://{own.path}"
        tab.on("request", lambda request: request.url.startswith(allowed) or events.append(request.url))
        tab.goto(address)
        return tab

    yield opened
    context.close()
    assert events == []


@pytest.fixture(params=["file", "viewer"])
def open_page(request, project, open_tab):
    """Opens a page as a report on a phone in the dark, or in the viewer on a desktop in the light."""

    def opened(page):
        if request.param == "viewer":
            return open_tab(request.getfixturevalue("viewer").address(page))
        path = project.path.with_name(f"{page.partition('?')[0]}.html")
        if not path.exists():
            assert project.evreg("report", *REPORTS[page], "--suite", "qa", "-o", path).code == 0
        tab = open_tab(path.as_uri())
        tab.set_viewport_size(PHONE)
        tab.emulate_media(color_scheme="dark")
        return tab

    return opened


def tab_to(element):
    """Press Tab, or Shift+Tab if it lies behind, until the element has the focus."""
    where = "e => e === document.activeElement ? 0 : e.compareDocumentPosition(document.activeElement) & 4 ? -1 : 1"
    handle = element.element_handle()
    for _ in range(200):
        if not (direction := handle.evaluate(where)):
            return
        element.page.keyboard.press("Tab" if direction > 0 else "Shift+Tab")
    pytest.fail(f"the keyboard cannot reach {element}")


def activate(element):
    tab_to(element)
    element.page.keyboard.press("Enter")


def follow(tab, name):
    with tab.expect_navigation():
        activate(tab.get_by_role("link", name=name).first)


def press(tab, key):
    with tab.expect_navigation():
        tab.keyboard.press(key)


def search(tab, words):
    tab.keyboard.press("/")
    tab.keyboard.press("ControlOrMeta+a")
    tab.keyboard.type(words)


def listed(tab):
    return tab.locator(".case button").all_inner_texts()


def is_dark(tab):
    return int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128


def assert_fits_every_screen(tab):
    for size, scheme in ((PHONE, "light"), (PHONE, "dark"), (DESKTOP, "dark"), (DESKTOP, "light")):
        tab.set_viewport_size(size)
        tab.emulate_media(color_scheme=scheme)
        assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"], tab.url
        assert is_dark(tab) == (scheme == "dark")
    assert tab.locator("img, main script:not([type])").count() == 0


def test_every_page_is_reached_by_keyboard_from_the_overview_and_fits_every_screen(viewer, open_tab):
    tab = open_tab(viewer.printed)
    assert "@production v1" in tab.inner_text("main") and tab.locator(".trend").count() == 2
    for link, heading in (
        ("@production", "40 of 42 cases pass"),
        ("History", "Along"),
        ("correct: its type changed", "What changed"),
        ("Compare their results", None),
        ("This case across time", None),
        ("Experiments", "Experiments"),
        (re.compile("^large-"), "Experiments"),
        ("Compare with the first", None),
        ("Label", "Label outputs"),
        ("Label the latest run", "Is it polite?"),
        ("Runs", "Runs"),
    ):
        assert_fits_every_screen(tab)
        follow(tab, link)
        assert tab.inner_text("h1").startswith(heading or "") and tab.inner_text("h1") != "Nothing to show", link
    assert_fits_every_screen(tab)

    tab_to(tab.locator("[name=candidate]").first)
    tab.keyboard.press("Space")
    tab_to(tab.locator("[name=baseline]").first)
    tab.keyboard.press("Space")
    press(tab, "Enter")
    assert "/compare?" in tab.url and tab.locator(".side").count() == 2


def test_every_link_of_the_main_pages_leads_somewhere(viewer, open_tab):
    tab, examples = open_tab(viewer.printed), {}
    for page in ("", "runs", "experiments", *REPORTS):
        tab.goto(viewer.address(page))
        for target in tab.evaluate("[...document.querySelectorAll('a')].map(a => a.getAttribute('href'))"):
            if target.startswith("/"):
                examples[re.sub("[0-9a-f]{12,}", lambda found: str(len(found[0])), target)] = target
            elif "=" not in target:
                assert tab.locator(target).count() == 1, target
    assert [target for target in examples.values() if viewer.client.get(viewer.origin + target).is_error] == []


def test_main_shows_its_own_results_and_commit_beside_the_commit_of_its_run(project, open_page):
    tab = open_page(RUN)

    own, measured = (project.git("rev-parse", "--short=8", name) for name in ("main", "main~1"))
    assert tab.inner_text("h1") == "39 of 41 cases pass" and "block" not in tab.inner_text(".lead").lower()
    assert tab.inner_text(".subject").startswith(f"main at {own}, measured at {measured}")
    assert_fits_every_screen(tab)


def test_a_search_a_slice_and_an_open_case_are_the_same_in_another_tab(open_page, open_tab):
    tab = open_page(COMPARISON)
    search(tab, "RUDE")
    assert listed(tab) == ["billing-05"]
    search(tab, "question 2")
    tab_to(tab.locator("[name=slice]"))
    tab.keyboard.type("category=s")
    tab_to(tab.locator(".case button").first)
    for key in ("Enter", "ArrowDown", "Enter"):
        tab.keyboard.press(key)

    other = open_tab(tab.evaluate("location.href"))

    assert listed(other) == listed(tab) and len(listed(tab)) == 11 and all("shipping" in case for case in listed(tab))
    assert other.input_value("[name=search]") == "question 2"
    assert other.locator("[aria-expanded=true]").all_inner_texts() == [listed(tab)[1]]
    assert_fits_every_screen(other)


def test_a_word_in_the_name_of_a_slice_finds_only_cases_whose_text_has_it(open_page):
    tab = open_page(COMPARISON)
    for words, found in (("shipping", ["billing-03"]), ("shipping-31", ["shipping-31"]), ("OUTAGE", ["billing-06"])):
        search(tab, words)
        assert listed(tab) == found
    search(tab, "no such words")
    assert tab.inner_text("[role=status]") == "No case matches."


def test_an_edited_case_shows_each_answer_under_its_own_input(open_page):
    tab = open_page(COMPARISON)
    search(tab, "reworded")

    inputs = [side.locator("dd").first.inner_text() for side in tab.locator(".side").all()]
    assert inputs == ["question 25", "a reworded question"]
    assert_fits_every_screen(tab)


def test_a_point_of_the_history_leads_to_its_run_and_a_break_to_what_changed(project, open_page):
    run = project.evreg("show", "main", "--suite", "qa", "--json").json["run"]["id"][:12]
    tab = open_page(HISTORY)
    assert MARKUP in tab.inner_text("main")
    assert_fits_every_screen(tab)

    def arrived_at():
        return tab.inner_text(":target" if tab.url.startswith("file:") else "main")

    for link, drawn, wanted in (
        ("Look for the expected answer", "svg a.candidate >> nth=2", run),
        ("correct: its type changed", "svg a:has(.break) >> nth=0", 'pattern: removed "yes"'),
    ):
        follow(tab, link)
        assert wanted in arrived_at()
        target = tab.url
        tab.go_back()
        with tab.expect_navigation():
            tab.locator(drawn).locator(".target").click()
        assert tab.url == target
        tab.go_back()


def test_a_count_of_regressed_cases_says_what_it_counts_and_leads_to_exactly_those(project, open_page):
    gated = next(suite for suite in project.gate().json["suites"] if suite["suite"] == "qa")["regressed"]
    tab = open_page(COMPARISON)

    for link, meaning, cases in (
        ("7 regressed", "7 cases with a lower score than the baseline on a check", {case["id"] for case in gated}),
        ("2 cases regressed", "2 cases with a lower score than the baseline on polite", {"billing-05", "billing-06"}),
        ("1 case improved", "1 case with a higher score than the baseline on correct", {"shipping-20"}),
    ):
        follow(tab, link)
        tab.get_by_text(meaning).wait_for()
        assert listed(tab) == sorted(cases)


def test_a_long_answer_can_be_read_whole(open_page):
    tab = open_page(RUN)
    search(tab, "shipping-39")

    activate(tab.get_by_role("button", name="Show all"))

    answer = tab.locator(".answer pre")
    assert answer.inner_text() == LONG_ANSWER and answer.evaluate("e => e.scrollHeight === e.clientHeight")


def test_markup_templates_and_control_characters_stay_text(open_page):
    tab = open_page(COMPARISON)
    search(tab, "onerror")

    assert listed(tab) == [HOSTILE_ID]
    assert tab.locator(".answer").last.inner_text() == f"yes {MARKUP}{SPELT_OUT}"
    assert tab.locator(".detail dd").first.inner_text() == MARKUP and f"category={MARKUP}" in tab.inner_text("main")
    if tab.url.startswith("http:"):
        follow(tab, "This case across time")
        assert tab.inner_text("h1") == HOSTILE_ID
    assert tab.locator("img, b").count() == 0


def test_a_case_across_time_has_its_conversation_tool_calls_passages_and_reasons(viewer, open_tab):
    tab = open_tab(viewer.address(COMPARISON))
    follow(tab, "This case across time")

    before, after = tab.locator(".side").all()
    for text in ("How can I help?", 'search({"order": 7})', "Returns are free.", "pass: by keyword"):
        assert text in after.inner_text()
    assert before.locator("del").all_inner_texts() == ["yes", "lookup"]
    assert after.locator("ins").all_inner_texts() == ["no", "search"]
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    assert tab.locator("[aria-label='The case in each run'] tbody tr").count() == 3


def test_the_theme_can_be_switched_and_a_printed_page_is_light(open_page):
    tab = open_page(RUN)
    was_dark = is_dark(tab)
    activate(tab.locator("#theme"))
    assert is_dark(tab) != was_dark
    tab.emulate_media(media="print", color_scheme="dark")
    assert not is_dark(tab) and not tab.is_visible("nav")


def test_a_verdict_is_disputed_and_a_failure_made_a_regression_case_where_they_are_seen(project, tmp_path, open_tab):
    repo = project.copy(tmp_path / "copy")
    with served_by_process(repo) as viewer:
        tab = open_tab(viewer.address(COMPARISON))
        activate(tab.get_by_role("button", name="fail", exact=True))
        tab.get_by_text("Saved as fail by dev@example.com").wait_for()
        activate(tab.get_by_role("button", name="Add as a regression case"))
        tab.get_by_text("Added case billing-00").wait_for()

    assert repo.read(LABELS)[-1]["output"] == "Kind answer 0: no"
    assert repo.read(REGRESSIONS)[-1]["input"] == "question 0"
    assert repo.git("diff", "--numstat").split() == ["1", "0", REGRESSIONS, "1", "0", LABELS]


def test_thirty_blind_labels_by_keyboard_calibrate_the_judge(repo, open_tab):
    judged_project(repo, count=30, outputs=replies(30, RUDE=range(15))).record({LABELS: None})
    with served_by_process(repo) as viewer:
        tab = open_tab(viewer.address("queues"))
        follow(tab, "Label the latest run")
        assert "by keyword" not in tab.content()
        first = tab.inner_text(".answer")
        press(tab, "s")
        assert tab.inner_text(".answer") != first and "by keyword" not in tab.content()
        tab_to(tab.locator("#reviewer"))
        tab.keyboard.type("Ana Expert\n")

        press(tab, "p" if "RUDE" in tab.inner_text(".answer") else "f")
        assert "disagreed" in tab.inner_text("#previous") and "0% of 1 label" in tab.inner_text("#agreement")
        assert_fits_every_screen(tab)
        press(tab, "b")
        for _ in range(30):
            press(tab, "f" if "RUDE" in tab.inner_text(".answer") else "p")
        assert "30 of 30 labelled" in tab.inner_text("main") and "100% of 30 labels" in tab.inner_text("#agreement")

        press(tab, "b")
        viewer.process.kill()
        viewer.process.wait()
        tab.keyboard.press("u")
        tab.get_by_text("Not saved: The viewer is not running").wait_for()

    report = calibrate(repo).json
    assert (report["n"], report["accuracy"], report["qualified"]) == (30, 1, True)
    assert {name for row in repo.read(LABELS) for name in row["labelled"]} == {"Ana Expert"}


def test_ten_thousand_cases_are_searchable_and_only_a_page_of_them_is_drawn(repo, open_tab):
    rows = [{"id": f"c{i:03}", "input": f"question {i} ends", "expected": "yes"} for i in range(10_000)]
    repo.project(rows, outputs(10_000, wrong=range(0, 10_000, 7))).record()
    tab = open_tab((repo.path / repo.evreg("report").out.strip()).as_uri())

    activate(tab.get_by_role("button", name="Next"))
    assert open_tab(tab.evaluate("location.href")).inner_text("[role=status]") == "10,000 cases; showing 26 to 50"
    assert tab.locator("*").count() < 1000
    search(tab, "question 9999")
    assert listed(tab) == ["c9999"]

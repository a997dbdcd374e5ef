"""`evreg view` over HTTP: who may ask, and what its edits do to the files."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest

from tests.support.auditing import SECRET, carded, clone, publish, with_held_out_cases
from tests.support.browser import served, served_by_process
from tests.support.judged import CHECK, LABELS, POLITE, RUBRIC, calibrate, judged_project, labels, replies
from tests.support.repos import CASES, SUITE, cases


def embedded(response):
    return json.loads(re.search(r'<script type="application/json"[^>]*>(.*?)</script>', response.text)[1])


def test_only_its_own_address_with_the_token_is_answered(repo):
    run = judged_project(repo).record()["id"]
    with served_by_process(repo) as viewer:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", viewer.printed)
        port, client = viewer.origin.rpartition(":")[2], viewer.client
        label = {"suite": "qa", "check": "polite", "run": run, "case": "c000", "answer": "fail"}
        refused = [
            *(client.get(f"{viewer.origin}/{page}") for page in ("", "runs", "?token=", "?token=wr%C3%B6ng", "x")),
            *(viewer.get(headers={"Host": f"{host}:{port}"}) for host in ("example.test", "localhost")),
            *(viewer.get(headers={"Origin": origin}) for origin in ("http://example.test", "null", "http://127.0.0.1")),
            client.post(f"{viewer.origin}/save-label", data=label),
            client.post(viewer.address("save-label"), data=label, headers={"Origin": "http://example.test"}),
        ]

        assert {response.status_code for response in refused} == {403}
        assert viewer.get("save-label").status_code == 405
        assert viewer.get(headers={"Origin": viewer.origin}).status_code == 200
        assert repo.git("status", "--short") == ""

        for page, message in (
            ("run?name=nowhere", "nowhere"),
            ("run?name=--output=written", "--output=written"),
            ("run", "name: missing"),
            ("runs?page=0", "page: input should be greater than 0"),
            (f"case?run={run}&id=absent", "has no case 'absent'"),
            ("label?suite=qa&check=polite", "--traffic"),
        ):
            response = viewer.get(page)
            assert response.status_code == 400 and message in unescape(response.text), page

        viewer.process.send_signal(signal.SIGINT)
        assert viewer.process.wait() == 0


def test_a_port_that_is_taken_is_a_clear_error(repo):
    repo.project().commit()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = repo.evreg("view", "--no-browser", "--port", taken.getsockname()[1])
    assert (done.code, done.out) == (2, "") and "Leave out --port" in done.err


def test_held_out_cases_show_their_text_only_with_reveal(repo):
    run = with_held_out_cases(repo)["id"]
    rows = repo.read(CASES)
    rows[0]["input"] += " again"
    with_held_out_cases(repo.branch(), wrong=range(6))
    repo.commit({CASES: rows})
    pages = [f"run?name={run}", "run?name=main", f"case?run={run}&id=c000", "compare?candidate=HEAD~1&baseline=main"]
    with served(repo) as viewer:
        for page in (*pages, "changes?candidate=HEAD", "compare?candidate=HEAD&baseline=main"):
            response = viewer.get(page)
            assert response.status_code == 200 and SECRET not in response.text, page
        assert viewer.post("add-failed-case", to="qa", reason="Wrong", run=run, case="c000").status_code == 400
    with served(repo, "--reveal") as viewer:
        assert all(SECRET in viewer.get(page).text for page in pages)


@pytest.mark.slow
def test_labels_from_many_tabs_at_once_survive_a_killed_server_and_change_no_record(repo):
    run = judged_project(repo, count=12, outputs=replies(12, RUDE=[0, 1])).record()["id"]
    records = repo.evreg("log", "--json").json
    source = {"suite": "qa", "check": "polite", "run": run}
    votes = [{"case": f"c{number:03}", "reviewer": name} for number in range(6) for name in ("ana", "bo")]
    with served_by_process(repo) as viewer, ThreadPoolExecutor(6) as tabs:
        saved = tabs.map(lambda vote: viewer.post("save-label", **source, **vote, answer="fail"), votes)
        assert [response.text for response in saved if response.is_error] == []
        assert viewer.post("save-label", **source, case="c007", answer="maybe").status_code == 400

    rows = repo.read(LABELS)
    assert rows[:30] == labels() and [row["labels"] for row in rows[30:]] == [{"ana": "fail", "bo": "fail"}] * 6
    assert all(re.fullmatch(r"\d{4}-.*Z", row["labelled"][name]) for row in rows[30:] for name in ("ana", "bo"))
    assert repo.git("status", "--short") == f"M {LABELS}" and repo.evreg("log", "--json").json == records
    with served(repo) as viewer:
        page = viewer.get(f"label?suite=qa&check=polite&run={run}").text
        assert "6 of 12 labelled" in page and "<strong>33%</strong> of 6 labels" in page


def test_traffic_is_scrubbed_judged_only_once_labelled_and_can_become_a_case(repo):
    rubric = {name: value for name, value in POLITE.items() if name != "labels"}
    judged_project(repo, rubric=rubric).commit({LABELS: None})
    log = repo.path.with_name("live.jsonl")
    log.write_text(json.dumps({"prompt": "I am jo@customer.org, where is my bike?", "body": "RUDE reply"}) + "\n")
    source = {"suite": "qa", "check": "polite"}
    with served(repo, "--traffic", log, "--field", "text=body") as viewer:
        blind = viewer.get("label?suite=qa&check=polite")
        item = embedded(blind)["item"]
        assert "by keyword" not in blind.text + viewer.get(f"label?suite=qa&check=polite&after={item}").text

        assert "agrees with 100% of 1 label" in viewer.post("save-label", **source, item=item, answer="fail").text
        assert "by keyword" in viewer.get(f"label?suite=qa&check=polite&after={item}").text
        assert viewer.post("add-labelled-case", **source, item=item, to="qa", reason="Rude").status_code == 200

    asked = "I am <EMAIL_1>, where is my bike?"
    assert [(row["input"], row["label"]) for row in repo.read(LABELS)] == [(asked, "fail")]
    assert repo.read(CASES)[-1]["input"] == asked
    assert repo.read(RUBRIC) == POLITE and calibrate(repo).json["n"] == 1


def test_a_label_of_traffic_is_kept_when_the_judge_is_down(repo):
    judged_project(repo).commit({"judge.py": "raise RuntimeError('down')"})
    repo.write({"live.log": json.dumps({"input": "hi", "output": "hello"})})
    with served(repo, "--traffic", "live.log") as viewer:
        item = embedded(viewer.get("label?suite=qa&check=polite"))["item"]
        assert viewer.post("save-label", suite="qa", check="polite", item=item, answer="pass").status_code == 200
        page = viewer.get(f"label?suite=qa&check=polite&after={item}").text

    assert "no verdict" in page and "down" in page and repo.read(LABELS)[-1]["output"] == "hello"


def test_an_output_that_only_a_person_failed_becomes_a_case_of_another_suite(repo):
    judged_project(repo).write({"suites/regression/suite.yaml": repo.read(SUITE)})
    repo.write({"suites/regression/cases.jsonl": [{"id": "c009", "input": "another"}]})
    repo.commit()
    source = {"suite": "qa", "check": "polite", "run": repo.run("qa")["id"]}
    with served(repo) as viewer:
        page = embedded(viewer.get("label?suite=qa&check=polite&run=HEAD"))
        done = viewer.post(
            "add-labelled-case", **source, item=page["item"], to="regression", reason="Curt", expected="Hi"
        )

    added = repo.read("suites/regression/cases.jsonl")[-1]
    assert added["id"] in done.text
    assert (added["input"], added["expected"], added["reason"]) == (dict(page["shown"]["case"])["input"], "Hi", "Curt")


def test_a_fresh_clone_is_served_and_so_is_one_whose_remote_is_gone(repo):
    run = carded(repo)["id"]
    remote = publish(repo)
    auditor = clone(remote)
    with served(auditor) as viewer:
        assert run[:12] in viewer.get("runs").text and "question 7" in viewer.get("run?name=main").text

    auditor.git("remote", "set-url", "origin", auditor.path / "gone")
    with served(auditor) as viewer:
        assert "question 7" in viewer.get("compare?candidate=HEAD&baseline=main").text


def test_a_project_with_no_run_says_how_to_make_one(repo):
    repo.project().commit()
    with served(repo) as viewer:
        assert all("evreg run" in viewer.get(page).text for page in ("", "runs", "history?revision=main"))
        assert [viewer.get(page).status_code for page in ("", "queues", "experiments")] == [200] * 3


def test_each_turn_of_a_conversation_is_labelled_on_its_own(repo):
    judged_project(repo, system={"python": "app:answer"}).update(SUITE, checks=[CHECK | {"turn": "all"}])
    talks = [{"id": name, "turns": [f"{name} one", f"{name} two"]} for name in "abcd"]
    source = {"suite": "qa", "check": "polite", "run": "HEAD"}
    repo.record({CASES: talks, "app.py": "def answer(case):\n    return 'kind'\n"})
    with served(repo) as viewer:
        for answer in ("pass", "fail"):
            item = embedded(viewer.get("label?suite=qa&check=polite&run=HEAD&case=c"))["item"]
            assert viewer.post("save-label", **source, item=item, answer=answer).status_code == 200

    first, second = repo.read(LABELS)[30:]
    assert (first["input"], second["input"][-1]["content"], second["label"]) == ("c one", "c two", "fail")


def test_a_shard_that_got_no_case_is_listed_with_the_other_runs(repo):
    repo.project(cases(1)).commit()
    run = repo.run("--shard", "9/9")
    assert not run["metrics"]
    with served(repo) as viewer:
        assert all(run["id"][:12] in viewer.get(page).text for page in ("", "runs"))

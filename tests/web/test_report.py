"""What `evreg report` puts in its page, and what no report may hold."""

import re
import zipfile

from tests.support import judged
from tests.support.auditing import CARD, SECRET, carded, clone, publish, render, with_held_out_cases
from tests.support.repos import CASES, OUTPUTS, POLICY, SUITE, cases, outputs


def page(repo, *args):
    done = repo.evreg("report", *args)
    assert done.code == 0, done
    return (repo.path / done.out.strip()).read_text()


def words(html):
    return " ".join(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL).split())


def test_a_branch_is_compared_with_the_default_branch_and_the_tree_stays_clean(repo):
    repo.project().record()
    assert "<h1>20 of 20 cases pass</h1>" in page(repo)
    repo.branch().record({OUTPUTS: outputs(20, wrong=range(10))})

    text = words(page(repo))

    (reason,) = repo.gate().json["reasons"]
    assert text.index("Block") < text.index(reason["message"]) < text.index("Scores")
    assert "100.0% 50.0% −50.0 points" in text
    assert repo.git("status", "--short") == ""


def test_a_series_break_shows_no_change_and_a_missing_run_shows_the_refusal(repo):
    repo.project().record()
    repo.branch().update(SUITE, checks=[{"name": "correct", "type": "contains"}])
    repo.commit({OUTPUTS: outputs(20, wrong=range(5))})
    assert "<h1>Refused</h1>" in page(repo, "HEAD", "main")
    repo.run()

    text = words(page(repo, "HEAD", "main"))

    assert "series break" in text and "25.0 points" not in text


def test_a_history_draws_no_line_across_a_break(repo):
    repo.project().record()
    repo.record({OUTPUTS: outputs(20, wrong=[1])})
    repo.update(SUITE, checks=[{"name": "correct", "type": "contains"}]).record()
    repo.record({CASES: cases(30), OUTPUTS: outputs(30)})

    lines = re.findall(r'<line class="(join \w+|break)"', page(repo, "--metric", "correct"))

    assert lines == ["join same_suite", "break", "join suite_change"]


def test_a_fresh_clone_fetches_the_outputs_and_a_purge_leaves_the_scores(repo):
    run = carded(repo)
    remote = publish(repo)
    auditor = clone(remote)
    assert "question 7" in page(auditor)

    repo.evreg("purge", run["id"], "--reason", "Retention")

    html = page(auditor)
    assert "question 7" not in html and "Retention" in html and "85.0%" in html


def test_labels_that_are_confused_are_counted(repo):
    rows = [case | {"expected": "yes" if i < 12 else "no"} for i, case in enumerate(cases(20))]
    repo.project(rows, outputs(20, wrong=[0, 1, 12, 13, 14], errors=[19])).record()

    assert "Answered Expected no yes (no score) no 3 4 1 yes 2 10 0" in words(page(repo))


def test_a_judge_has_its_agreement_and_its_confusion_matrix(repo):
    labels = judged.labels()
    labels[0]["label"] = "fail"
    judged.judged_project(repo).record({judged.LABELS: labels})
    assert "judge: not calibrated" in words(page(repo))
    repo.evreg("calibrate", judged.RUBRIC)

    text = words(page(repo))

    assert "judge: kappa 0.93, accuracy 96.7% on 30 labels" in text
    assert "Judge Label pass fail pass 14 0 fail 1 15" in text


def test_held_out_cases_show_scores_only_unless_asked_for(repo):
    run = with_held_out_cases(repo)["id"]
    with_held_out_cases(repo.branch(), wrong=range(6))
    render(repo, '{{ table("qa", holdout=true) }}')

    def everything(*reveal):
        for args in (("show", run), ("show", "--holdout", "--case", "c000"), ("show", run, "--json")):
            yield repo.evreg(*args, *reveal).out
        for args in ((run,), ("HEAD",), ("HEAD", "main")):
            yield page(repo, *args, *reveal)
        for name in ("a.csv", "a.jsonl", "a.zip"):
            assert repo.evreg("export", "-o", f"../{name}", *reveal).code == 0
        yield from ((repo.path.parent / name).read_text() for name in ("a.csv", "a.jsonl"))
        with zipfile.ZipFile(repo.path.parent / "a.zip") as bundle:
            yield "".join(bundle.read(name).decode() for name in bundle.namelist())

    assert all("c000" in text and SECRET not in text for text in everything())
    assert all(SECRET in text for text in everything("--reveal"))
    traced = repo.evreg("trace", CARD, "--all")
    assert traced.code == 0 and "40.0%" in traced.out and SECRET not in traced.out


def test_a_verdict_on_another_commit_that_shares_the_run_is_not_shown(repo):
    repo.project(replies=outputs(20, wrong=[0])).record()
    repo.branch().commit({POLICY: {"gates": [{"metric": "correct", "min": 0.99}]}})
    assert repo.evreg("gate", "--record").code == 1

    assert "block" not in words(page(repo, "main")).lower()
    assert "19 of 20 cases pass block The gate's verdict on this commit" in words(page(repo, "HEAD"))


def test_a_run_that_the_gate_would_not_use_is_still_compared_case_by_case(repo):
    repo.project().record()
    draft = repo.write({OUTPUTS: outputs(20, wrong=[3, 4])}).run()

    text = words(page(repo, draft["id"], "main"))

    assert "Refused" in text and "2 regressed" in text and "100.0% 90.0% −10.0 points" in text


def test_a_challenge_case_that_got_worse_is_not_counted_as_regressed(repo):
    rows = [case | {"group": "challenge"} if case["id"] == "c000" else case for case in cases(20)]
    repo.project(rows).record()
    repo.branch().record({OUTPUTS: outputs(20, wrong=[0, 1])})

    text = words(page(repo))

    assert "1 regressed" in text and "2 failed" in text and "The gate leaves 1 case out" in text


def test_cases_beyond_the_limit_on_text_keep_their_scores(repo, monkeypatch):
    monkeypatch.setattr("evreg.web.cases.MOST_TEXT", 1000)
    repo.project(replies=outputs(20, wrong=[19])).record()

    html = page(repo)

    assert "question 19" in html and "question 18" not in html and '"id":"c018"' in html
    assert re.search(r"\d+ cases have scores only", html)


def test_a_case_that_regressed_only_in_a_later_run_says_so(repo, monkeypatch):
    app = "import os\ndef answer(case):\n    return 'no' if case['input'] == os.environ.get('MISS') else 'yes'\n"
    repo.project(system={"python": "app:answer"}).record({"app.py": app})
    repo.branch().record({"app.py": app + "# edited\n"})
    monkeypatch.setenv("MISS", "question 3")
    repo.run()

    html = page(repo)

    assert "1 regressed" in words(html) and html.count("It regressed in another run") == 1

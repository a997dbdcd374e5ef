"""A project whose suite is graded by a judge."""

import json

from tests.support.repos import CONFIG, SUITE, cases

RUBRIC = "suites/rubrics/polite.yaml"
LABELS = "suites/rubrics/polite.labels.jsonl"
POLITE = {"question": "Is it polite?", "pass": "It is.", "fail": "It is rude.", "labels": "polite.labels.jsonl"}
CHECK = {"name": "polite", "type": "judge", "rubric": "../rubrics/polite.yaml"}
KEYWORD_JUDGE = """
def judge(request):
    text = request["output"]
    if "BROKEN" in text:
        return {}
    return {"reason": "by keyword", "verdict": "uncertain" if "HMM" in text else "fail" if "RUDE" in text else "pass"}
"""


def verdict(word, **more):
    return json.dumps({"reason": "because", "verdict": word, **more})


def by_keyword(request):
    return verdict("fail" if "RUDE" in request.prompt else "pass")


def labels(good=15, bad=15):
    rows = [("kind", "pass")] * good + [("RUDE", "fail")] * bad
    return [
        {"id": f"l{i}", "input": "hi", "output": f"{text} {i}", "label": label} for i, (text, label) in enumerate(rows)
    ]


def replies(count, **words):
    """Replay rows, in which `RUDE=[1, 2]` puts that word in those cases' outputs."""
    marks = {i: word for word, numbers in words.items() for i in numbers}
    return [{"id": f"c{i:03}", "text": f"{marks.get(i, 'kind')} answer {i}"} for i in range(count)]


def judged_project(repo, judge=None, count=10, rubric=None, outputs=None, **more):
    repo.commit()
    repo.project(cases(count), outputs or replies(count), **more).update(SUITE, checks=[CHECK])
    repo.update(CONFIG, judges={"default": judge or {"python": "judge:judge", "model": {"id": "keywords-1"}}})
    return repo.write({RUBRIC: rubric or POLITE, LABELS: labels(), "judge.py": KEYWORD_JUDGE, ".gitignore": "*.log\n"})


def evidence(repo, run):
    from evreg.workflows.session import Session
    from evreg.workflows.sides import find_run

    session = Session(repo.path)
    return list(session.evidence.rows(find_run(session, run["id"])))


def calibrate(repo, *args):
    return repo.evreg("calibrate", RUBRIC, "--json", *args)


def ledger_text(repo):
    ledger = next((repo.path / ".git/evreg").glob("**/HEAD")).parent
    return repo.git(f"--git-dir={ledger}", "log", "--all", "-p")

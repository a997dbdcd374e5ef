"""`evreg calibrate`: its figures, and what it records."""

import json
import random

import pytest

from evreg.checks.judge.calibration import family
from tests.support.chat_server import Fails, server  # noqa: F401
from tests.support.judged import LABELS, POLITE, RUBRIC, by_keyword, calibrate, judged_project, labels, ledger_text
from tests.support.repos import CONFIG, POLICY, SUITE

# ruff: noqa: F811

pytestmark = pytest.mark.usefixtures("functions_in_process")


def rows(*groups):
    """Label rows from (count, word in the output, label, other fields)."""
    listed = [(word, label, *more) for count, word, label, *more in groups for _ in range(count)]
    return [
        {"id": f"l{i}", "input": "hi", "output": f"{word} {i:03}", "label": label, **(more[0] if more else {})}
        for i, (word, label, *more) in enumerate(listed)
    ]


def test_the_figures_follow_from_the_confusion_matrix(repo):
    given = rows(
        (18, "kind", "pass", {"category": "plain"}),
        (2, "RUDE", "pass", {"category": "irony"}),
        (15, "RUDE", "fail", {"category": "plain"}),
        (5, "kind", "fail", {"category": "irony"}),
    )
    done = calibrate(judged_project(repo).write({LABELS: given}))
    report = done.json
    assert (done.code, report["qualified"], report["n"], report["order_agreement"]) == (1, False, 40, None)
    assert report["confusion"] == {"pass": {"pass": 18, "fail": 2}, "fail": {"pass": 5, "fail": 15}}
    assert [report[name] for name in ("accuracy", "kappa", "false_pass", "false_fail")] == pytest.approx(
        [0.825, 0.65, 0.25, 0.1]
    )
    assert report["false_pass_interval"] == pytest.approx([0.1081, 0.4725], abs=1e-4)
    assert {name: item["accuracy"] for name, item in report["categories"].items()} == {"irony": 0, "plain": 1}
    assert [item["id"] for item in report["disagreements"]] == [f"l{i}" for i in (18, 19, *range(35, 40))]
    shown = repo.evreg("calibrate", "polite").out
    assert "NOT QUALIFIED" in shown and "it passes 25.0% of bad outputs, over 10%" in shown and "irony" in shown
    assert calibrate(repo.write({POLICY: {"calibration": {"max_false_pass": 0.25}}})).code == 0


@pytest.mark.usefixtures("functions_in_workers")
def test_errors_and_doubts_count_against_the_judge(repo):
    given = rows((18, "kind", "pass"), (2, "HMM", "pass"), (17, "RUDE", "fail"), (3, "BROKEN", "fail"))
    report = calibrate(judged_project(repo).write({LABELS: given})).json
    assert (report["n"], report["accuracy"], report["errors"], report["uncertain"]) == (40, 0.875, 3, 2)
    assert (report["false_pass"], report["false_fail"], report["qualified"]) == (0.15, 0, False)
    assert report["confusion"]["fail"] == {"pass": 0, "fail": 17, "uncertain": 0, "error": 3}


def test_a_perfect_judge_needs_labels_of_both_classes(repo):
    report = calibrate(judged_project(repo).write({LABELS: labels(good=40, bad=0)})).json
    assert (report["accuracy"], report["kappa"], report["qualified"]) == (1, None, False)
    assert "only 0 labels of class fail" in report["shortfalls"][0]


def test_a_scale_has_a_weighted_kappa(repo):
    from sklearn.metrics import cohen_kappa_score

    chance = random.Random(1)
    people = [chance.randint(1, 5) for _ in range(80)]
    judge = [min(5, max(1, score + chance.choice((-1, 0, 0, 1)))) for score in people]
    rubric = {"kind": "scale", "question": "How polite?", "scale": {"pass_at": 4}, "labels": POLITE["labels"]}
    given = [
        {"id": i, "output": str(said), "label": label}
        for i, (label, said) in enumerate(zip(people, judge, strict=True))
    ]
    code = "def judge(request): return {'reason': 'so', 'score': int(request['output'])}"
    report = calibrate(judged_project(repo, rubric=rubric).write({LABELS: given, "judge.py": code})).json
    assert report["kappa"] == pytest.approx(cohen_kappa_score(people, judge, weights="quadratic"))
    passed_wrongly = [said >= 4 for label, said in zip(people, judge, strict=True) if label < 4]
    assert report["false_pass"] == pytest.approx(sum(passed_wrongly) / len(passed_wrongly))


def test_position_and_length_bias_are_found(repo):
    rubric = {"kind": "pairwise", "question": "Which is better?", "labels": POLITE["labels"]}
    pairs = [{"output_a": f"short {i}", "output_b": f"much longer {i}", "label": "AB"[i % 2]} for i in range(40)]
    judged_project(repo).update(SUITE, checks=[{"type": "equals"}]).write({RUBRIC: rubric, LABELS: pairs})
    first = calibrate(repo.write({"judge.py": "def judge(request): return {'verdict': 'A'}"})).json
    assert (first["accuracy"], first["order_agreement"], first["position_bias"]["value"]) == (0.5, 0, 1)
    assert first["warnings"] == ["the judge favours whichever output is shown first"]
    code = "def judge(r): return {'verdict': 'AB'[len(r['output_a']) < len(r['output_b'])]}"
    longer = calibrate(repo.write({"judge.py": code})).json
    assert (longer["order_agreement"], longer["length_bias"]["value"]) == (1, 0.5)
    assert longer["warnings"] == ["the judge favours longer outputs more than people do"]


def test_a_lenient_judge_is_not_taken_for_a_lover_of_length(repo):
    given = rows((20, "kind", "pass"), (10, "bad and long", "fail"), (10, "bad and longer still", "fail"))
    assert calibrate(judged_project(repo).write({LABELS: given})).json["length_bias"]["value"] == 0
    given = rows((20, "kind", "pass"), (20, "RUDE", "fail"), (20, "bad and longer still", "fail"))
    assert "favours longer" in calibrate(repo.write({LABELS: given})).json["warnings"][0]


def test_rows_that_people_split_on_test_only_the_people(repo):
    split = {"output": "so so", "labels": {"one": "pass", "two": "fail"}}
    given = [row | {"labels": dict.fromkeys(("one", "two"), row["label"])} for row in labels()] + [split]
    report = calibrate(judged_project(repo).write({LABELS: given})).json
    assert (report["n"], report["undecided"], report["reviewers"][0]["n"]) == (30, 1, 31)
    assert report["reviewers"][0]["agreement"] == pytest.approx(30 / 31)


def test_calibration_bypasses_the_cache_and_keeps_text_out_of_the_ledger(repo, server):
    server.answer, server.served = by_keyword, "gpt-4o-2024-08-06"
    judged_project(repo, server.spec(), system={"model": "openai/o3-mini"}).commit()
    report = calibrate(repo).json
    assert calibrate(repo).code == 0 and len(server.requests) == 60
    assert report["served_models"] == [server.served] and "one model family" in report["warnings"][0]
    stored = ledger_text(repo)
    assert report["labels_hash"] in stored and POLITE["question"] in stored
    assert "RUDE" not in stored and "because" not in stored


def test_a_stopped_calibration_records_nothing(repo, server):
    server.answer = lambda request: Fails(401)
    judged_project(repo, server.spec()).commit()
    done = calibrate(repo)
    assert done.code == 2 and "nothing was recorded" in done.err
    server.answer = by_keyword
    repo.update(CONFIG, judges={"default": server.spec(price={"input": 100, "output": 0})})
    assert repo.evreg("calibrate", RUBRIC, "--budget", "0.05").code == 2
    repo.record()
    assert "it has no calibration" in repo.evreg("gate", "HEAD", "HEAD").out


def test_the_judge_is_the_one_that_the_suite_uses(repo):
    judged_project(repo).write({"other.py": "def judge(request): return {'verdict': 'pass'}"})
    judges = {"default": {"python": "other:judge"}, "strict": {"python": "judge:judge"}}
    repo.update(CONFIG, judges=judges).update(SUITE, checks=[repo.read(SUITE)["checks"][0] | {"judge": "strict"}])
    assert (calibrate(repo).json["judge"], calibrate(repo, "--judge", "default").json["accuracy"]) == ("strict", 0.5)


def test_labels_may_come_from_a_spreadsheet(repo):
    clean = calibrate(judged_project(repo)).json
    spelt = {"pass": "Yes ", "fail": "FAIL"}
    lines = ["ID;Input;Output;Label", *(f"{r['id']};hi;{r['output']};{spelt[r['label']]}" for r in labels()), ";;;"]
    repo.write({"labels.csv": "\r\n".join(lines).encode("utf-8-sig")})
    report = calibrate(repo, "--labels", "labels.csv").json
    assert (report["labels_hash"], report["warnings"]) == (clean["labels_hash"], [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({LABELS: None}, "there are no labels in polite.labels.jsonl"),
        ({RUBRIC: {"question": "Polite?"}}, "labels: polite.labels.jsonl"),
        ({LABELS: [{"output": "x", "label": "maybe"}]}, "polite.labels.jsonl:1: 'maybe' is not a label"),
        ({LABELS: [{"answer": "x", "label": "pass"}]}, "no `output`"),
        ({LABELS: labels() + labels()[:1]}, "also used at"),
        ({RUBRIC: json.dumps(POLITE | {"questoin": "?"})}, "Did you mean 'question'"),
    ],
)
def test_mistakes_in_labels_and_rubrics_are_explained(repo, files, message):
    done = calibrate(judged_project(repo).write(files))
    assert done.code == 2 and message in done.err


def test_a_models_family_is_read_from_each_vendors_spelling():
    assert family("us.anthropic.claude-sonnet-4-5") == family("claude-3-haiku") != family("gpt-4o")
    assert family("meta-llama/Meta-Llama-3-8B") == family("llama3.1:8b") != family("Qwen/Qwen2.5-7B") == family("qwen3")

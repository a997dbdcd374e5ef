"""`evreg import`: each tool's own figures, and the gate on top of them."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.importing import (
    EXPORTS,
    LM_RESULTS,
    LM_SAMPLES,
    export,
    gate_between,
    imported,
    lm_eval_files,
    refused,
    set_up,
    try_import,
    values,
)
from tests.support.pipelines import shell
from tests.support.repos import POLICY

ANSWERED = 11 / 12  # Inspect leaves its errored case out; evreg does not
PUBLISHED = {
    "promptfoo/{}.json": ("pass_rate", 26 / 36, 16 / 36),
    "promptfoo/{}.jsonl": ("pass_rate", 26 / 36, 16 / 36),
    "inspect/{}.eval": ("pattern", 0.787878787878788 * ANSWERED, 0.4848484848484849 * ANSWERED),
    "inspect/{}.json": ("includes", 0.787878787878788 * ANSWERED, 0.5757575757575758 * ANSWERED),
    "lm-eval/{}/*/results_*.json": ("exact_match", 0.75, 5 / 12),
}


@pytest.fixture
def project(repo):
    return set_up(repo)


@pytest.mark.parametrize("pattern", PUBLISHED)
def test_each_export_gives_its_tools_figures_and_the_gate_stops_the_regression(project, data, pattern):
    metric, *figures = PUBLISHED[pattern]
    files = [next((data / "peer-exports").glob(pattern.format(side))) for side in ("baseline", "candidate")]
    result = gate_between(project, *files)
    runs = project.evreg("log", "--json").json["runs"]
    assert [values(run, metric)[0] for run in reversed(runs)] == pytest.approx(figures)
    (suite,) = result.json["suites"]
    assert result.code in (1, 3) and result.codes <= {"regression", "unconfirmed"}
    assert suite["regressed"] and suite["metrics"][metric]["delta"] < -0.2


def test_outputs_repeats_errors_cost_and_the_sources_hash_carry_over(project):
    source = EXPORTS / "promptfoo-baseline.json"
    run = imported(project, source)
    assert values(run, "pass_all", "pass_any", "error_rate") == pytest.approx([8 / 12, 9 / 12, 1 / 12])
    assert (run["status"], run["cost"]) == ("complete", pytest.approx(0.001152))
    assert hashlib.sha256(source.read_bytes()).hexdigest() in project.git(
        "--git-dir=.git/evreg/ledger.git", "log", "-p"
    )
    run = imported(project, EXPORTS / "inspect-baseline.eval")
    assert "The answer is Paris." in project.evreg("show", run["id"], "--case", "capital-fr").out
    assert "Inspect reports includes as 78.8%, not 72.2%" in run["notes"][0]
    assert project.evreg("verify").code == 0


def edited(name, old, new):
    text = (EXPORTS / name).read_text()
    assert old in text
    return {Path(name).name: text.replace(old, new).encode()}


def test_an_edited_grader_breaks_only_its_own_series(project):
    name, old, new, metric = "promptfoo-baseline.json", "The reply is helpful.", "The reply exists.", "llm-rubric"
    result = gate_between(project, EXPORTS / name, edited(name, old, new))
    broken = [rule["metric"] for rule in result.json["rules"] if rule["verdict"] == "refused"]
    assert (result.code, result.codes, broken) == (4, {"series_break"}, [metric])

    imported(project, edited(name, old, new), "--rescores", "main", "--same-results")
    assert project.gate().code == 3


def test_an_edit_to_an_inspect_scorers_code_breaks_its_series_and_one_to_the_solver_does_not(repo):
    task = "LIMIT = {}\n@scorer()\ndef includes():\n    return LIMIT\ndef solve():\n    return {}\n"
    set_up(repo, {"suite.py": task.format(1, 1)})
    source = EXPORTS / "inspect-baseline.json"
    assert gate_between(repo, source, source, "--same-results", change={"suite.py": task.format(1, 2)}).code == 0
    repo.commit({"suite.py": task.format(2, 2)})
    imported(repo, source, "--same-results")
    assert repo.gate().codes == {"series_break"}


def test_dropping_the_failing_cases_or_the_whole_import_does_not_pass(project):
    document = export("promptfoo-baseline.json")
    document["results"]["results"] = [row for row in document["results"]["results"] if row["success"]]
    assert gate_between(project, EXPORTS / "promptfoo-baseline.json", {"easy.json": document}).code == 3
    project.commit({"prompt.txt": "edited again"})
    assert project.gate().code == 4


def test_a_file_that_names_another_commit_is_refused(project):
    document = export("inspect-baseline.json")
    document["eval"]["revision"] = {"type": "git", "commit": project.git("rev-parse", "--short", "HEAD")}
    assert imported(project, {"log.json": document})["status"] == "complete"
    project.commit({"prompt.txt": "edited"})
    assert "were made at commit" in refused(project, {"log.json": document})


def test_uncommitted_work_makes_a_draft_but_the_file_itself_does_not(project):
    shutil.copy(EXPORTS / "promptfoo-baseline.json", project.path / "results.json")
    assert imported(project, "results.json")["status"] == "complete"
    assert imported(project.write({"prompt.txt": "edited"}), "results.json", "--same-results")["status"] == "draft"


def test_an_unfinished_log_is_partial(project):
    assert (
        imported(project, {"log.json": export("inspect-baseline.json") | {"status": "cancelled"}})["status"]
        == "partial"
    )


def test_several_providers_and_prompts_need_a_choice_or_become_suites(project):
    source = EXPORTS / "promptfoo-matrix.json"
    assert "--provider one | two" in refused(project, source)
    run = imported(project, source, "--provider", "two", "--prompt", "2")
    assert values(run, "pass_rate", "Accuracy", "assert-set") == pytest.approx([0.6, 0.55, 1])
    names = [run["suite"] for run in try_import(project, source, "--each").json["runs"]]
    assert names == ["qa-one-prompt1", "qa-one-prompt2", "qa-two-prompt1", "qa-two-prompt2"]


def test_inspects_dict_scores_and_reducers(project):
    source = EXPORTS / "inspect-shapes.json"
    assert "--scale words=LOW:HIGH" in refused(project, source)
    run = imported(project, source, "--scale", "words=0:5")
    names = ("match", "match/max", "match1/pass_at_2", "right", "polite/max", "words")
    # The last of three cases errored in one of its two epochs, which counts as 0.
    assert values(run, *names) == pytest.approx([0.5, 2 / 3, 2 / 3, 2 / 3, 0.5, (3 + 2.5 + 1) / 15])


def test_lm_evals_filters_groups_and_perplexities(project):
    files = lm_eval_files()
    document, samples = files[LM_RESULTS.name], files[LM_SAMPLES.name]
    document["results"]["trivia"] |= {
        "exact_match,strict": 0.0,
        "exact_match_stderr,strict": "N/A",
        "perplexity,strict": 9,
    }
    document["results"]["a_group"] = {"exact_match,strict": 0.0}
    samples += [row | {"filter": "strict", "exact_match": 0.0, "perplexity": [-3.2, 4]} for row in samples]
    run = imported(project, files)
    assert values(run, "exact_match,maj@3", "exact_match,strict") == [0.75, 0]
    assert "perplexity is left out" in run["notes"][0]


def test_lm_eval_needs_its_samples(project):
    assert "--log_samples" in refused(project, {LM_RESULTS.name: json.loads(LM_RESULTS.read_text())})


def test_plain_scores_are_imported_with_their_repeats_errors_and_scale(project):
    rows = [{"id": "a", "scores": {"ok": True}}, {"id": "a", "scores": {"ok": 0}}, {"id": 7, "scores": {"ok": 1}}]
    rows += [{"id": "c", "error": "outage"}, {"id": "d", "scores": {"ok": 1.5}}]
    metric = imported(project, {"scores.jsonl": rows}, "--scale", "ok=0:1")["metrics"]["ok"]
    assert (metric["value"], metric["n"], metric["errors"]) == (1.5 / 4, 4, 2)
    assert "scores.jsonl:2" in refused(project, {"scores.jsonl": [rows[0], {"id": "b"}]})


def scored(*labels):
    """A passing case, and a row of the failing case `x` for each set of labels."""
    failing = [{"id": "x", "input": "unseen", "output": "unseen", "scores": {"ok": 0}} | extra for extra in labels]
    return {"scores.jsonl": [{"id": "a", "scores": {"ok": 1}}, *failing]}


def test_a_held_out_row_is_a_run_of_its_own_whose_text_is_not_shown(project):
    ordinary, held_out = try_import(project, scored({"holdout": True})).json["runs"]
    assert [(run["holdout"], values(run, "ok")) for run in (ordinary, held_out)] == [(False, [1]), (True, [0])]
    assert project.evreg("export", "-f", "csv", "-o", "../all.csv").code == 0
    assert "unseen" not in (project.path.parent / "all.csv").read_text()
    assert "unseen" not in project.evreg("show", "--holdout", "--case", "x").out
    assert "unseen" in project.evreg("show", "--holdout", "--case", "x", "--reveal").out


def test_promptfoos_held_out_tests_are_recorded_as_held_out(project):
    document = export("promptfoo-baseline.json")
    rows = document["results"]["results"]
    for row in rows:
        row["testCase"]["metadata"] = {"holdout": row["testCase"]["vars"] == rows[0]["testCase"]["vars"]}
    runs = try_import(project, {"results.json": document}).json["runs"]
    assert [(run["holdout"], run["metrics"]["pass_rate"]["n"]) for run in runs] == [(False, 11), (True, 1)]
    for row in rows:
        row["testCase"]["metadata"] = {"holdout": True}
    assert imported(project, {"results.json": document})["holdout"]


@pytest.mark.parametrize(("held_out_score", "passes"), [(1, True), (0, False), (None, False)])
def test_a_policy_that_demands_held_out_cases_judges_the_imported_ones(repo, held_out_score, passes):
    def results(score, latency):
        rows = [{"id": f"a{n}", "scores": {"ok": 1}, "latency_ms": latency} for n in range(20)]
        held_out = [{"id": f"b{n}", "scores": {"ok": score}, "holdout": True} for n in range(20)]
        return {"scores.jsonl": rows if score is None else rows + held_out}

    set_up(repo, {POLICY: {"holdout": True}})
    assert try_import(repo, results(1, 100)).code == 0
    repo.branch().commit({"prompt.txt": "edited"})
    assert try_import(repo, results(held_out_score, 101)).code == 0
    assert (repo.gate().json["verdict"] == "pass") == passes


def test_a_file_recorded_for_other_inputs_is_refused_unless_it_is_meant(project):
    imported(project, scored({}))
    project.commit({"README.md": "no input"})
    imported(project, scored({}))
    project.branch().commit({"prompt.txt": "edited"})
    assert "--same-results" in refused(project, scored({}))
    assert "--same-results" in refused(project, scored({}), "--suite", "renamed")
    assert project.gate().code == 4
    imported(project, scored({}), "--same-results")
    assert project.gate().code == 0


def test_a_drafts_file_is_adopted_by_its_commit_and_refused_for_a_later_edit(project):
    assert imported(project.write({"prompt.txt": "edited"}), scored({}))["status"] == "draft"
    assert "--same-results" in refused(project.write({"prompt.txt": "edited again"}), scored({}))
    project.commit({"prompt.txt": "edited"})
    assert imported(project, scored({}))["status"] == "complete"


def test_a_fresh_clone_refuses_a_file_that_another_machine_recorded(project, origin):
    imported(project, scored({}))
    project.publish()
    clone = origin.clone("clone")
    clone.branch().commit({"prompt.txt": "edited"})
    assert "--same-results" in refused(clone, scored({}))


def test_another_tools_group_is_ignored_with_a_note_or_on_request(project):
    assert "'billing'" in imported(project, scored({"group": "billing"}))["notes"][0]
    assert values(imported(project, scored({"group": "score"}), "--ignore", "group"), "ok") == [0.5]
    project.branch().commit({"prompt.txt": "edited"})
    imported(project, scored({"Group": "Safety"}))
    assert project.gate().code == 1


def test_one_number_beyond_the_scale_asks_for_the_scale(project):
    rows = {"s.jsonl": [{"id": place, "scores": {"stars": stars}} for place, stars in enumerate((1, 1, 5))]}
    assert "--scale stars=LOW:HIGH" in refused(project, rows)
    assert values(imported(project, rows, "--scale", "stars=1:5"), "stars") == pytest.approx([1 / 3])


def test_rows_without_scores_do_not_count_their_settings(project):
    row = {"id": "a", "in_time": True, "f1": 1, "temperature": 0.7, "topP": 0.9, "cached": False, "total_tokens": 9}
    run = imported(project, {"s.jsonl": [row]})
    assert (values(run, "pass_rate"), "scores: f1, in_time;" in run["notes"][0]) == ([1], True)
    unsure = {"s.jsonl": [row | {"difficulty": 0.3}]}
    assert "--ignore difficulty" in refused(project, unsure)
    choices = (("--ignore", "difficulty"), ("--slice", "difficulty"), ("--scale", "difficulty=0:1"))
    assert [values(imported(project, unsure, *choice), "pass_rate") for choice in choices] == [[1], [1], [0]]
    assert values(imported(project, {"s.jsonl": [{"id": "a", "fluency": 0.5}]}), "fluency") == [0.5]


def test_a_flag_for_a_bad_thing_is_not_taken_for_a_score(project):
    flags = {"s.jsonl": [{"id": "a", "hallucinated": True, "not_toxic": True}]}
    assert "--scale hallucinated=1:0" in refused(project, flags)
    assert values(imported(project, flags, "--scale", "hallucinated=1:0"), "hallucinated", "not_toxic") == [0, 1]


def test_a_project_that_only_imports_gets_the_default_card(project):
    imported(project, scored({}))
    assert "evreg init" in project.evreg("card").err
    assert project.evreg("init", "--json").json["written"] == ["reports/model-card.md.j2"]
    project.commit()
    assert project.evreg("card").code == 0
    assert "| ok | 50.0% |" in (project.path / "reports/model-card.md").read_text()


@pytest.mark.parametrize(("tool", "kind"), [("promptfoo", "json"), ("inspect", "eval")])
@pytest.mark.slow
def test_the_guides_commands_gate_a_change(repo, origin, tool, kind):
    """The tool's own command is replaced by a copy of what it once wrote."""
    guide = (ROOT / "docs/guides/importing.md").read_text()
    setting_up, *tools, gating = re.findall(r"```sh\n(.*?)```", guide.partition("## What carries over")[0], re.S)
    (recording,) = [block for block in tools if f"{tool} eval" in block]
    target = {"promptfoo": "results.json", "inspect": "logs/run.eval"}[tool]

    def record(side):
        copy = f"mkdir -p logs && cp {EXPORTS}/{tool}-{side}.{kind} {target}"
        return re.sub(rf"(?m)^{tool} eval.*", copy, recording)

    repo.commit({"prompt.txt": "first", POLICY: {"max_error_rate": 0.1}})
    done = shell(setting_up + record("baseline"), repo.path, {})
    assert done.returncode == 0, done.stdout
    repo.branch().write({"prompt.txt": "second"}).git("commit", "-qam", "Edit the prompt")
    done = shell(record("candidate") + gating, repo.path, {})
    assert done.returncode in (1, 3) and "Worst cases:" in done.stdout, done.stdout
    assert "Regressed cases" in (repo.path / "gate.md").read_text()


def test_a_secret_is_masked_before_its_message_is_cut_short(project, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "sk-live-0123456789abcdef")
    rows = [{"id": "a", "scores": {"ok": 1}}, {"id": "b", "error": "x" * 385 + " sk-live-0123456789abcdef failed"}]
    shown = project.evreg("show", imported(project, {"s.jsonl": rows})["id"], "--case", "b").out
    assert "xxx" in shown and "sk-live" not in shown


def test_a_suite_that_was_imported_only_on_another_branch_has_an_empty_history(project):
    project.branch().commit({"prompt.txt": "edited"})
    imported(project, scored({}))
    assert project.evreg("log", "main", "--metric", "ok", "--suite", "qa", "--json").json["series"] == []

"""`evreg trace`, as an auditor with a fresh clone uses it."""

import zipfile

import pytest

from evreg.features.audit.cards.citations import read_card
from tests.e2e.test_published_data import gsm8k_project, solutions
from tests.support import judged
from tests.support.auditing import (
    CARD,
    DEFAULT_TEMPLATE,
    TEMPLATE,
    carded,
    citations,
    clone,
    edit,
    edit_ledger,
    publish,
    render,
    squash,
)
from tests.support.repos import OUTPUTS, POLICY, Repo, cases, outputs


def failures(done):
    assert done.code == 1, done
    return {claim["citation"]: claim["problems"] for claim in done.json["claims"] if not claim["verified"]}


@pytest.mark.slow
def test_gsm8k_claims_verify_in_a_fresh_clone_after_a_squash_merge(repo, data):
    old = gsm8k_project(repo, data).record({OUTPUTS: solutions(data, "6b_verification")})
    repo.git("tag", "v1")
    new = repo.branch().record({OUTPUTS: solutions(data, "175b_verification")})
    text = render(repo, 'Up from {{ claim("qa", "correct", at="v1") }}\nto {{ claim("qa", "correct") }}.\n')
    repo.commit()
    squashed = squash(repo)
    repo.commit({"later.py": "# a year of other work"})
    remote = publish(repo)
    auditor = clone(remote)

    done = auditor.process("trace", CARD, "--json")

    assert done.code == 0, done
    assert "[39.0%]" in text and "[56.3%]" in text
    for claim, run, right in zip(done.json["claims"], (old, new), (515, 742), strict=True):
        assert all(claim[name] == run[name] for name in ("commit", "suite_hash", "model_hash"))
        assert (claim["run"], claim["metric"], claim["verified"]) == (run["id"], "correct", True)
        assert (claim["value"], claim["short_of_best"]) == (pytest.approx(right / 1319), 1319 - right)
    traced = done.json["runs"][1]
    assert traced["commit_note"] == f"not in this clone; {squashed[:8]} has the same inputs"
    assert (traced["evidence"], traced["current"]) == ("checked", False)

    edit(auditor, "56.3%", "58.3%")
    problem = "number: the card says 58.3%, but the record gives 56.3%"
    assert failures(auditor.evreg("trace", CARD, "--json")) == {citations(text)[1]: [problem]}

    row = '{"id":"gsm8k-0000","samples":[{"scores":{"correct":'
    edit_ledger(remote, "objects/*/*", f"{row}1", f"{row}0")
    after_tampering = clone(remote, name="second").evreg("trace", CARD)
    assert after_tampering.code == 1
    assert after_tampering.out.startswith(f"FAILED  {CARD}: 1 of 2 claims verified\n  line 2: {citations(text)[1]}: ")


def test_a_card_is_checked_and_rendered_again_in_a_shallow_clone_after_a_squash(repo):
    repo.project().commit()
    carded(repo.branch(), DEFAULT_TEMPLATE)
    squash(repo)
    remote = publish(repo)
    auditor = clone(remote, "--depth=1")

    assert auditor.evreg("trace", CARD, "--offline").code == 2
    assert auditor.evreg("card", "--check").code == 0
    render(auditor)
    assert auditor.git("status", "--short") == ""

    remote.path.rename(remote.path.with_name("gone"))
    offline = auditor.evreg("trace", CARD, "--offline", "--json")
    assert (offline.code, offline.json["runs"][0]["evidence"]) == (0, "unavailable")
    assert auditor.evreg("trace", CARD).code == 2

    auditor.commit({OUTPUTS: outputs(20)})
    expired = auditor.evreg("card", "--check", "--offline")
    assert expired.code == 3 and OUTPUTS in expired.out


def test_an_edited_record_fails_its_claim(repo):
    run = carded(repo)
    remote = publish(repo)
    edit_ledger(remote, "runs/*/*", '"value": 0.85', '"value": 0.95')

    found = failures(clone(remote).evreg("trace", CARD, "--json"))

    assert "does not match its hash" in found[f"evreg:{run['id'][:12]}/correct"][0]


def test_a_well_formed_record_whose_metric_is_not_in_its_results_fails(repo):
    from evreg.workflows.session import Session
    from evreg.workflows.sides import find_run

    run, session = carded(repo), Session(repo.path)
    record = find_run(session, run["id"]).record
    flattering = record.metrics | {"correct": record.metrics["correct"].model_copy(update={"value": 0.95})}
    forged = session.ledger.append(record.model_copy(update={"metrics": flattering}))

    (problems,) = failures(repo.evreg("trace", f"evreg:{forged.id[:12]}/correct", "--json")).values()

    assert problems == ["correct: the record's value is 0.95, but the case results give 0.85"]


def test_purged_evidence_is_named_and_the_claim_still_verifies(repo):
    run = carded(repo)
    remote = publish(repo)
    assert repo.evreg("purge", run["id"], "--reason", "A customer asked").code == 0

    done = clone(remote).evreg("trace", CARD)

    assert done.code == 0 and "purged on" in done.out and "by dev@example.com: A customer asked" in done.out


def test_damaged_evidence_fails_the_trace(repo):
    carded(repo)
    (chunk,) = repo.path.glob(".git/evreg/evidence/*/*")
    edit(repo, '"no"', '"yes"', chunk)

    (problems,) = failures(repo.evreg("trace", CARD, "--json")).values()

    assert "evidence does not match its hash" in problems[0]


def test_one_citation_shows_its_cases_and_the_other_runs_of_its_inputs(repo):
    first, second = carded(repo), repo.run()

    done = repo.evreg("trace", f"evreg:{second['id'][:8]}/correct/category=billing", "--json")

    (claim,) = done.json["claims"]
    assert (done.code, claim["value"], claim["n"]) == (0, pytest.approx(0.7), 10)
    assert list(claim["cases"].items())[:4] == [("c000", 0), ("c001", 0), ("c002", 0), ("c003", 1)]
    assert [(other["id"], other["value"]) for other in claim["other_runs"]] == [(first["id"], pytest.approx(0.7))]
    assert "not the first run of these inputs" in claim["notes"][0]


def test_another_run_that_met_an_outage_is_shown_as_errored(repo, monkeypatch):
    app = "import os\ndef answer(case): return os.environ['REPLY']"
    repo.project(cases(2), system={"python": "app:answer"}).record({"app.py": app})
    monkeypatch.setenv("REPLY", "yes")

    done = repo.evreg("trace", f"evreg:{repo.run()['id'][:8]}/correct")

    assert (done.code, "0.0% (100% errored)" in done.out) == (0, True), done


def test_numbers_that_cite_nothing_are_listed(repo):
    typed = "It is 99.9% safe, has an F1 of 0.93 and solves 18 of 20.\nPython 3.11, Apache-2.0, 2026-01-02, v1.2.3.\n"
    carded(repo, typed + '{{ claim("qa", "correct", full=true) }}')

    done = repo.evreg("trace", CARD, "--json")

    assert done.code == 0
    assert [(item["line"], item["number"]) for item in done.json["uncited"]] == [
        (1, "99.9%"),
        (1, "0.93"),
        (1, "18 of 20"),
    ]


def test_a_citation_placed_by_hand_checks_the_number_before_it(repo):
    citation = f"evreg:{carded(repo)['id'][:12]}/correct"

    codes = {
        number: repo.evreg("trace", f"We score {number} ({citation}).").code
        for number in ("85%", "0.85", "17/20", "86%", "18 of 20", "0.9 %")
    }

    assert codes == {"85%": 0, "0.85": 0, "17/20": 0, "86%": 1, "18 of 20": 1, "0.9 %": 1}
    assert [repo.evreg("trace", f"We score [{number}]({citation}).").code for number in ("85.0%", "86.0%")] == [0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "We score {}%\n({}).",
        "We score {}% on the\nwhole suite ({}).",
        "We score {}\u00a0% ({})",
        "We score {}&nbsp;% ({})",
        "We score **{}**% ({})",
        "We score _{}%_ ({})",
        "We score {}\\% ({})",
        "Wir erreichen {},0 % ({})",
    ],
)
def test_a_typed_number_is_read_as_a_reader_sees_it(text):
    card = read_card(text.format(85, "evreg:3f9a1c2b4d5e/correct"))

    (stated,) = card.stated
    assert ([float(number.strip(" %")) for number in stated.parts["numbers"]], card.uncited) == ([85], [])


@pytest.mark.parametrize("text", ["It is 99% safe.\nSee {}", "- 99% safe\n- see {}", "99% safe\n\nSee {}"])
def test_a_number_in_another_sentence_is_not_the_citations(text):
    card = read_card(text.format("evreg:3f9a1c2b4d5e/correct"))

    assert (card.stated[0].parts["numbers"], card.uncited[0].number) == ([], "99%")


def test_a_card_belongs_to_its_own_project_wherever_the_command_is_typed(repo):
    (repo.path / "app").mkdir()
    carded(app := Repo(repo.path / "app"))
    assert app.evreg("promote", "--to", "production").code == 0

    (run,) = repo.evreg("trace", f"app/{CARD}", "--json").json["runs"]

    assert (run["current"], len(run["promotions"])) == (True, 1)
    assert repo.evreg("card", "--check", f"app/{CARD}").code == 0
    with zipfile.ZipFile(repo.path / repo.evreg("export", f"app/{CARD}").out.strip()) as bundle:
        assert any(name.startswith("ledger/moves/") for name in bundle.namelist())


def test_what_proves_nothing_does_not_verify(repo):
    run = carded(repo)["id"][:12]
    draft = repo.write({OUTPUTS: outputs(20), "bare.md": "It gets 91% right."}).run()["id"][:12]

    for target in ("bare.md", f"evreg:{draft}/correct", f"evreg:{run}/other", "evreg:0123456789ab/correct"):
        assert repo.evreg("trace", target).code == 1, target
    for target in ("reports/missing", "evreg:nonsense"):
        assert repo.evreg("trace", target).code == 2, target
    assert "Render it first" in repo.write({CARD: None}).evreg("trace", TEMPLATE).err


def test_the_signer_the_verdict_and_an_override_are_traced(repo, signers):
    allowed = {".evreg/allowed_signers": signers["lead"].entry + signers["ci"].entry}
    repo.project(policy={"gates": [{"metric": "correct", "min": 0.9}]}).record(allowed)
    repo.branch().commit({OUTPUTS: outputs(20, wrong=range(5))})
    repo.run("--key", signers["ci"].key)
    assert (
        repo.evreg("approve", "HEAD", "main", "--override", "--reason", "Hotfix", "--key", signers["lead"].key).code
        == 0
    )
    assert repo.evreg("gate", "HEAD", "main", "--record").code == 0
    render(repo, '{{ claim("qa", "correct") }}')
    repo.commit()
    squash(repo)

    done = clone(publish(repo)).evreg("trace", CARD, "--all")

    assert done.code == 0
    for fact in ("signed by ci@example.com", "pass (overridden)", "Hotfix (signed by lead@example.com)", "min: 0.9"):
        assert fact in done.out
    assert POLICY in done.out


def test_a_judged_score_carries_its_judges_agreement(repo):
    judged.judged_project(repo, outputs=judged.replies(10, RUDE=[1])).record()
    assert "[90.0% (judge: not calibrated)]" in render(repo, '{{ claim("qa", "polite") }}').replace("\u2060", "")

    assert repo.evreg("calibrate", judged.RUBRIC).code == 0
    assert repo.evreg("card", "--check").code == 3
    assert "[90.0% (judge: kappa 1.00, accuracy 100.0% on 30 labels)]" in render(repo)
    repo.commit()
    auditor = clone(publish(repo))

    done = auditor.evreg("trace", CARD, "--json")
    (judge,) = done.json["claims"][0]["judges"]
    assert (done.code, judge["model"], judge["rubric"]) == (0, "keywords-1", judged.RUBRIC)
    assert judge["calibration"] and "Is it polite?" in done.json["runs"][0]["definitions"][judged.RUBRIC]

    edit(auditor, "kappa 1.00", "kappa 0.99")
    assert auditor.evreg("trace", CARD).code == 1

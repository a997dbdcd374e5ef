"""`evreg export`, and `evreg verify BUNDLE`."""

import csv
import hashlib
import json
import shutil
import zipfile

import pytest

from tests.support import judged
from tests.support.auditing import CARD, DEFAULT_TEMPLATE, carded, clone, edit, publish, render
from tests.support.repos import OUTPUTS, Repo, cases, outputs, read_jsonl


def export(repo, *args):
    done = repo.evreg("export", *args)
    assert done.code == 0, done
    return repo.path / done.out.strip()


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(path, files):
    """Writes a bundle whose own list of hashes agrees with its files."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items() if name != "bundle.json"}
    listing = json.dumps(json.loads(files["bundle.json"]) | {"files": hashes})
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (files | {"bundle.json": listing}).items():
            archive.writestr(name, data)
    return path


@pytest.fixture
def desk(tmp_path):
    """A folder that is in no repository."""
    (tmp_path / "desk").mkdir()
    return Repo(tmp_path / "desk")


def test_a_bundle_from_a_fresh_clone_verifies_with_no_repository(repo, desk, signers, monkeypatch):
    monkeypatch.setenv("EVREG_SIGNING_KEY", str(signers["ci"].key))
    run = carded(repo.write({".evreg/allowed_signers": signers["ci"].entry}), DEFAULT_TEMPLATE)
    remote = publish(repo)
    auditor = clone(remote)
    bundle = export(auditor, CARD, "-o", desk.path / "audit.zip")
    assert export(repo, CARD).read_bytes() == bundle.read_bytes()
    assert repo.git("status", "--short") == ""
    for gone in (repo, remote, auditor):
        shutil.rmtree(gone.path)

    done = desk.process("verify", "audit.zip", "--json")

    assert done.code == 0, done
    assert (done.json["checked"]["claims"], done.json["checked"]["signatures"]) == (5, 1)
    assert any(run["id"] in note for note in done.json["notes"])
    assert any("signed by ci@example.com" in note for note in done.json["notes"])
    assert any(b"question 7" in data for name, data in members(bundle).items() if name.startswith("evidence/"))


def test_an_edit_to_any_part_of_a_bundle_fails_it_even_with_its_hashes_redone(repo, desk):
    carded(repo)
    files = members(export(repo, CARD))
    edits = {
        "card.md": (b"[85.0%]", b"[95.0%]"),
        "statement.json": (b"0.85", b"0.95"),
        "evidence/": (b'"no"', b'"yes"'),
        "ledger/runs/": (b"model-1", b"model-2"),
        "ledger/objects/": (b'"correct":0', b'"correct":1'),
    }
    assert desk.evreg("verify", repacked(desk.path / "a.zip", files)).code == 0

    for start, (old, new) in edits.items():
        name = next(name for name, data in files.items() if name.startswith(start) and old in data)
        edited = repacked(desk.path / "a.zip", files | {name: files[name].replace(old, new, 1)})
        assert desk.evreg("verify", edited).code == 1, name
        if name != "card.md":
            without = repacked(desk.path / "a.zip", {other: files[other] for other in files.keys() - {name}})
            assert desk.evreg("verify", without).code == 1, name


def test_a_damaged_or_padded_archive_fails_and_nothing_is_unpacked(repo, desk):
    carded(repo)
    whole = export(repo).read_bytes()
    desk.write({"cut.zip": whole[: len(whole) // 2], "padded.zip": whole, "text.zip": "hello"})
    with zipfile.ZipFile(desk.path / "padded.zip", "a") as archive:
        archive.writestr("../extra.txt", "hello")

    assert [desk.evreg("verify", f"{name}.zip").code for name in ("cut", "padded", "text", "none")] == [1, 1, 1, 2]
    assert not (desk.path.parent / "extra.txt").exists()


def test_a_bundle_holds_the_calibration_that_its_card_cites(repo, desk):
    judged.judged_project(repo).record()
    repo.evreg("calibrate", judged.RUBRIC)
    assert "kappa 1.00" in render(repo, '{{ claim("qa", "polite") }}')

    done = desk.evreg("verify", export(repo, CARD), "--json")

    assert (done.code, done.json["checked"]["claims"]) == (0, 1)


def test_purged_and_unwanted_evidence_is_left_out_and_said_to_be(repo, desk):
    run = carded(repo)
    unwanted = export(repo, "--scores-only", "-o", desk.path / "unwanted.zip")
    repo.evreg("purge", run["id"], "--reason", "Retention")

    for bundle, why in ((unwanted, "not asked for"), (export(repo), "Retention")):
        done = desk.evreg("verify", bundle)
        assert done.code == 0 and why in done.out
        assert not any(b"question 7" in data for data in members(bundle).values())


def test_an_edited_card_and_a_draft_are_not_attested(repo):
    carded(repo)
    edit(repo, "[85.0%]", "[95.0%]")
    draft = repo.write({OUTPUTS: outputs(20)}).run()["id"]

    refused = [(CARD,), (draft,), (draft, "-f", "in-toto"), ("-f", "cvs"), ("--suite", "other")]
    assert [repo.evreg("export", *args).code for args in refused] == [2] * 5
    assert len(read_jsonl(export(repo, draft, "-f", "jsonl"))) == 20


def test_the_statement_validates_with_the_in_toto_library(repo):
    from google.protobuf import json_format
    from in_toto_attestation.v1 import statement_pb2
    from in_toto_attestation.v1.statement import Statement

    run = carded(repo)

    parsed = json_format.Parse(export(repo, "--format", "in-toto").read_text(), statement_pb2.Statement())

    Statement.copy_from_pb(parsed).validate()
    assert parsed.subject[0].digest["gitCommit"] == run["commit"]
    attested = parsed.predicate["runs"][0]
    assert (attested["id"], attested["metrics"]["correct"]["value"]) == (run["id"], 0.85)


def test_csv_cells_that_start_a_formula_stay_text_and_jsonl_is_exact(repo):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1", "＝1+1"]
    texts = [*formulas, 'a,"b";=1\nc', "nul\x00 \x9b \u202e \ud800 é"]
    rows = [{"id": f"={i:02}", "input": "=A1", "expected": "-5", "category": "@x"} for i in range(len(texts))]
    replies = [{"id": row["id"], "text": text} for row, text in zip(rows, texts, strict=True)]
    repo.project(rows, replies).record()

    with export(repo, "-o", "../cases.csv").open(encoding="utf-8", newline="") as file:
        table = sorted(csv.DictReader(file), key=lambda row: row["id"])

    assert [row["output"] for row in table] == [
        *(f"'{text}" for text in formulas),
        texts[-2],
        r"nul\x00 \x9b \u202e \ud800 é",
    ]
    assert [table[0][name] for name in ("id", "input", "expected", "category")] == ["'=00", "'=A1", "'-5", "'@x"]
    exact = sorted(read_jsonl(export(repo, "-o", "../cases.jsonl")), key=lambda row: row["id"])
    assert [row["output"]["text"] for row in exact] == texts


def test_rows_hold_every_repeat_and_every_error_and_can_be_piped(repo):
    repo.project(cases(4), outputs(4, wrong=[0], errors=[1]) * 2, suite={"repeats": 2}).record()

    done = repo.process("export", "-f", "jsonl", "-o", "-")

    rows = sorted(
        (row["id"], row["repeat"], row["scores"]["correct"]) for row in map(json.loads, done.out.splitlines())
    )
    scores = {"c000": 0, "c001": "error", "c002": 1, "c003": 1}
    assert rows == [(case, repeat, score) for case, score in scores.items() for repeat in (0, 1)]

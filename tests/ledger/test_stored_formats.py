"""Ledgers that earlier releases wrote. Never write one of these again: add a new one beside it for each new format.

Each bundle holds a project, its ledger with every kind of record that its release had, and the evidence.
"""

import pytest

from evreg.models.records import FORMAT
from tests.support import ROOT
from tests.support.repos import Repo

LEDGERS = ROOT / "tests/data/ledgers"


@pytest.fixture(params=range(1, FORMAT + 1))
def clone(request, tmp_path):
    remote = Repo.create(tmp_path / "remote.git", "--bare")
    remote.git("fetch", "-q", LEDGERS / f"format-{request.param}.bundle", "refs/*:refs/*")
    return remote.clone("clone")


def test_a_ledger_of_each_format_verifies_whole(clone):
    result = clone.evreg("verify", "--json")
    assert (result.code, result.json["checked"]["runs"]) == (0, 4)
    folders = set(clone.git("ls-tree", "--name-only", "origin/evreg-ledger").split())
    assert {"runs", "approvals", "calibrations", "preferences", "verdicts", "purges"} <= folders


def test_runs_of_each_format_are_still_found_compared_and_approved(clone):
    """After an empty commit only the hashes of its files find a run, so this also holds them to their old values."""
    clone.git("checkout", "-q", "change")
    clone.commit()
    result = clone.gate("HEAD", "main", "--run").json  # built-in checks have changed, so it is graded again
    assert (result["verdict"], [approval["counts"] for approval in result["approvals"]]) == ("pass", [True])
    assert result["suites"][0]["metrics"]["polite"]["delta"] == pytest.approx(0.1)
    assert "kind answer 1" in clone.evreg("show", "HEAD~1", "--case", "c001").out


def test_a_card_of_each_format_still_traces(clone):
    claims = clone.evreg("trace", "reports/card.md", "--json").json["claims"]
    assert [(claim["value"], claim["verified"]) for claim in claims] == [(0.9, True)]

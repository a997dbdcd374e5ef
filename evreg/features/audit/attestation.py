"""Runs as an in-toto Statement."""

from collections.abc import Sequence
from typing import Any

from evreg.models.records import Run, Stored

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:evreg:evaluation:v1"
_ATTESTED = {
    *("suite", "suite_version", "holdout", "status", "purpose", "commit", "tree", "imported"),
    *("suite_hash", "model_hash", "inputs_hash", "model", "served_models", "metrics"),
    *("created", "author", "environment", "ci_url", "evreg_version"),
}


def _described(stored: Stored[Run]) -> dict[str, Any]:
    instruments = {name: instrument.hash for name, instrument in stored.record.instruments.items()}
    return {"id": stored.id, **stored.record.model_dump(mode="json", include=_ATTESTED), "instruments": instruments}


def statement(runs: Sequence[Stored[Run]]) -> dict[str, Any]:
    """Its subjects are the commits that were measured. The tree outlives a squash, so both are given."""
    commits = dict.fromkeys((stored.record.commit, stored.record.tree) for stored in runs)
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": commit, "digest": {"gitCommit": commit, "gitTree": tree}} for commit, tree in commits],
        "predicateType": PREDICATE_TYPE,
        "predicate": {"runs": list(map(_described, runs))},
    }

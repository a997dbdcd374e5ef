"""A suite that is known only from imports: forgetting to import it is refused, and retiring it is for a person."""

import pytest

from tests.support.importing import imported
from tests.support.repos import POLICY, cases


@pytest.mark.parametrize(("named", "verdict"), [(["qa", "own"], "refused"), (["own"], "review")])
def test_a_change_without_the_import_is_refused_unless_it_retires_the_suite(repo, named, verdict):
    repo.project(policy={"suites": ["qa", "own"]})
    (repo.path / "suites/qa").rename(repo.path / "suites/own")
    repo.record()
    imported(repo, {"scores.jsonl": [{"id": row["id"], "correct": 1} for row in cases(5)]})
    repo.branch().record({POLICY: {"suites": named}, "prompt.txt": "edited"})
    assert repo.gate().json["verdict"] == verdict

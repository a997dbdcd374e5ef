"""An auditor's clone, which nobody may write to."""

import os
import subprocess

import pytest

from tests.support.repos import EVREG, Done, cases

# Root ignores permissions, unless it gives that right up.
_CAPABILITIES = "-dac_override,-dac_read_search"
AS_READER = ["setpriv", f"--bounding-set={_CAPABILITIES}", f"--inh-caps={_CAPABILITIES}"] if os.getuid() == 0 else []


def as_reader(repo, *args):
    done = subprocess.run([*AS_READER, EVREG, *map(str, args)], cwd=repo.path, capture_output=True, text=True)
    return Done(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    "pulled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["never fetched", "pulled, with the remote gone"]
)
@pytest.mark.slow
def test_a_read_only_clone_can_be_audited_and_refuses_to_record(repo, origin, tmp_path, monkeypatch, pulled):
    repo.project(cases(2)).record()
    repo.publish()
    clone, offline = origin.clone("clone"), ["--offline"] if pulled else []
    if pulled:
        clone.evreg("pull", "--evidence")
        origin.path.rename(tmp_path / "gone")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    subprocess.run(["chmod", "-R", "a-w", clone.path], check=True)
    try:
        for command in (["verify"], ["gate"], ["report", "HEAD", "-o", tmp_path / "report.html"]):
            done = as_reader(clone, *command, *offline)
            assert done.code == 0, done
        refused = as_reader(clone, "run", *offline)
    finally:
        subprocess.run(["chmod", "-R", "u+w", clone.path], check=True)
    assert (refused.code, "read-only" in refused.err) == (2, True)
    assert "question 1" in (tmp_path / "report.html").read_text()
    assert list(scratch.iterdir()) == []

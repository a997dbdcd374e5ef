"""The manual's `sh` blocks are run as they are written. One that needs a server or a download is fenced as `shell`.

A line that ends in `# exits N` must do so, and any other must exit 0.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.repos import EVREG, Repo

DOCS = ROOT / "docs"
# These start from a project of their own, and are run by their feature's tests.
_RUN_ELSEWHERE = ("importing.md", "experiments.md")
PAGES = [
    page
    for folder in ("concepts", "guides")
    for page in sorted((DOCS / folder).glob("*.md"))
    if "```sh\n" in page.read_text() and page.name not in _RUN_ELSEWHERE
]


def follow(page, repo, **variables):
    """A block whose fence names a file is saved there. Returns what was printed."""
    env = os.environ | variables | {"PATH": f"{Path(EVREG).parent}:{os.environ['PATH']}"}
    printed = ""
    for language, file, block in re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", page.read_text()):
        if file:
            repo.write({file: block})
        for line in block.splitlines() if language == "sh" else ():
            done = subprocess.run(["bash", "-c", line], cwd=repo.path, env=env, capture_output=True, text=True)
            expected = re.search(r"# exits (\d)", line)
            assert done.returncode == int(expected[1] if expected else 0), f"{line}\n{done.stdout}{done.stderr}"
            printed += done.stdout
    return printed


def test_the_tutorial_blocks_the_bad_change_and_passes_the_mended_one(repo, origin):
    printed = follow(DOCS / "tutorial.md", repo)
    assert re.findall(r"(?m)^(?:PASS|BLOCK|REVIEW|REFUSED)\b", printed) == ["BLOCK", "PASS", "PASS"]
    assert "within 90 days" in printed


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert Repo(folder).process("demo", "scratch").code == 0
    return Repo(folder / "scratch")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_work_in_the_demos_repository(page, demo, tmp_path):
    repo, key = demo.copy(tmp_path / "scratch"), tmp_path / ".ssh/id_ed25519"
    key.parent.mkdir()
    shutil.copy(repo.path / ".git/owner-key", key)
    repo.git("remote", "add", "origin", Repo.create(tmp_path / "origin.git", "--bare").path)
    repo.git("push", "-q", "origin", "main")
    assert follow(page, repo, HOME=str(tmp_path), EVREG_SIGNING_KEY=str(key))

"""The demo, from this checkout and from each way of installing evreg."""

import os
import re
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.support import ROOT
from tests.support.repos import Repo

STORY = ["PASS", "BLOCK", "REFUSED", "REVIEW", "PASS", "PASS"]


def verdicts(output):
    return re.findall(r"^(PASS|BLOCK|REFUSED|REVIEW)\b", output, re.MULTILINE)


def test_the_demo_plays_its_story_and_leaves_a_sound_repository(tmp_path):
    done = Repo(tmp_path).process("demo", "scratch")
    assert (done.code, verdicts(done.out)) == (0, STORY), done

    scratch = Repo(tmp_path / "scratch")
    assert [scratch.evreg(*command).code for command in (["lint"], ["trace", "reports/model-card.md"])] == [0, 0]
    assert scratch.evreg("status", "--json").json["aliases"]["production"]["version"] == "v1.1"
    assert "in production as v1.1" in done.out
    assert Repo(tmp_path).evreg("demo", "scratch").code == 2


def first_page(evreg, folder, env):
    with subprocess.Popen(
        [evreg, "view", "--no-browser"], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as viewer:
        try:
            address = next(line for line in viewer.stdout if line.startswith("http://127.0.0.1:"))
            with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(address.strip(), timeout=60) as page:
                return page.read().decode()
        finally:
            viewer.terminate()


@pytest.mark.slow
def test_a_wheel_and_a_git_install_carry_the_demo_and_the_viewer(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*argv):
        return subprocess.run(argv, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    # The checkout may belong to another user, whose repository Git would not clone.
    call("git", "config", "--file", env["GIT_CONFIG_GLOBAL"], "safe.directory", "*")
    call(sys.executable, "-m", "venv", "venv")
    sources = {"wheel": next(tmp_path.glob("dist/*.whl")), "git": f"git+{ROOT.as_uri()}"}
    for name, source in sources.items():
        call("venv/bin/pip", "install", "--quiet", "--no-compile", source)
        assert verdicts(call(tmp_path / "venv/bin/evreg", "demo", f"demo-{name}")) == STORY
        assert "golden" in first_page(tmp_path / "venv/bin/evreg", tmp_path / f"demo-{name}", env)
        call("venv/bin/pip", "uninstall", "--quiet", "--yes", "evreg")

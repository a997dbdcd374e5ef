"""The demo, from this checkout and from each way of installing evreg."""

import os
import re
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.support import ROOT
from tests.support.installing import install, succeeds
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


def first_page(evreg, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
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
    def shows_the_demo(name):
        assert verdicts(succeeds(programs / "evreg", "demo", name, cwd=tmp_path)) == STORY
        assert "golden" in first_page(programs / "evreg", tmp_path / name)

    succeeds(sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path / "dist")
    programs = install(tmp_path / "venv", "pip", *tmp_path.glob("dist/*.whl"))
    shows_the_demo("from-wheel")

    # The checkout may belong to another user, whose repository Git would not clone.
    succeeds("git", "config", "--file", os.environ["GIT_CONFIG_GLOBAL"], "safe.directory", "*")
    succeeds(programs / "pip", "install", "--force-reinstall", "--no-deps", "--no-compile", f"git+{ROOT.as_uri()}")
    shows_the_demo("from-git")

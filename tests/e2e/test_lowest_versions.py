"""evreg works with the lowest version of each dependency that it declares."""

import subprocess
import sys

import pytest

from tests.support import ROOT

# Between them, these use every dependency.
TESTS = [
    "tests/systems/test_providers.py",
    "tests/systems/test_http.py",
    "tests/systems/test_chat.py::test_listed_prices_apply_only_to_the_providers_own_models",
    "tests/e2e/test_demo.py",
    "tests/checks/test_simple_checks.py",
    "tests/checks/safety/test_pii.py",
    "tests/project/test_spreadsheets.py",
    "tests/features/experiments/test_edits.py",
    "tests/vcs/test_dvc.py::test_tracked_inputs_work_at_any_revision_in_a_clone_that_never_pulled",
    "tests/web/test_viewer.py::test_held_out_cases_show_their_text_only_with_reveal",
]


def succeeds(*argv):
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]


@pytest.mark.slow
def test_the_lowest_declared_versions_work(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")  # as pip does, for an index behind a company's own certificate
    python = tmp_path / "bin/python"
    succeeds(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    install = sys.executable, "-m", "uv", "pip", "install", "--python", python
    succeeds(*install, "--resolution", "lowest-direct", "--editable", ".")
    succeeds(*install, "pytest", "hypothesis")
    succeeds(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS)

"""evreg works with the lowest version of each dependency that it declares."""

import pytest

from tests.support.installing import install, succeeds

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


@pytest.mark.slow
def test_the_lowest_declared_versions_work(tmp_path):
    install(tmp_path, "--resolution", "lowest-direct", "--editable", ".")
    programs = install(tmp_path, "pytest", "hypothesis")
    succeeds(programs / "pytest", "-q", "-p", "no:cacheprovider", *TESTS)

import gc
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from evreg.systems.caller import KINDS
from tests.support.repos import Repo, Signer

# A test's repositories need no upkeep, and no flushing to disk.
_GIT_CONFIG = """
[user]
name = Dev
email = dev@example.com
[init]
defaultBranch = main
[maintenance]
auto = false
[receive]
autogc = false
[core]
fsync = none
"""
_IN_A_WORKER = KINDS["python"]

# Containers often set this. Each of the many processes that the tests start would then compile its imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def _can_hold_repositories(folder):
    """In a container it is often small, or runs no programs, which hooks are."""
    is_roomy = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2**32
    return is_roomy and not os.statvfs(folder).f_flag & os.ST_NOEXEC


def pytest_configure():
    """The tests write thousands of small repositories, which costs less in memory."""
    if "TMPDIR" not in os.environ and _can_hold_repositories("/dev/shm"):
        os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"


def pytest_collection_finish():
    """As the command does. By default the collector would keep scanning all that the tests have imported."""
    gc.freeze()
    gc.set_threshold(50_000, 50, 100)


def pytest_sessionfinish():
    """pytest ends with several full collections."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def git_config(tmp_path_factory):
    """No test or fixture sees the developer's Git configuration or the CI host's variables, or sends analytics."""
    path = tmp_path_factory.mktemp("home") / "gitconfig"
    path.write_text(_GIT_CONFIG)
    template = tmp_path_factory.mktemp("template")  # without Git's sample hooks, which each test would write and delete
    for folder in ("hooks", "info"):
        (template / folder).mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "CI" or (
                name.startswith(("GIT_", "GITHUB_", "GITLAB_", "CI_", "EVREG_")) and "TEST" not in name
            ):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", str(path))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("GIT_TEMPLATE_DIR", str(template))
        patch.setenv("EVREG_DEBUG", "1")
        patch.setenv("DVC_NO_ANALYTICS", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield path


@pytest.fixture(autouse=True)
def restored_git_config(git_config):
    """A test may edit it."""
    yield
    git_config.write_text(_GIT_CONFIG)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("evreg.systems.caller.FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def ledger_in_packs(git_config, restored_git_config):
    """Git keeps a small record as it does a large one, in a pack. Unpacking it would take a second process."""
    git_config.write_text(f"{_GIT_CONFIG}[fastimport]\nunpackLimit = 0\n")


@pytest.fixture(scope="session")
def new_repository(git_config, tmp_path_factory):
    return Repo.create(tmp_path_factory.mktemp("new") / "repo")


@pytest.fixture
def repo(new_repository, tmp_path):
    return new_repository.copy(tmp_path / "repo")


@pytest.fixture
def origin(repo, tmp_path):
    """The bare remote of `repo`."""
    bare = Repo.create(tmp_path / "origin.git", "--bare")
    repo.git("remote", "add", "origin", bare.path)
    return bare


@pytest.fixture
def functions_in_process(monkeypatch):
    """For tests of what becomes of answers. A worker process for each run would be half of their cost."""
    monkeypatch.setitem(KINDS, "python", "tests.support.in_process:FunctionInProcess")


@pytest.fixture
def functions_in_workers(functions_in_process, monkeypatch):
    """For a test that needs the real worker, in a file whose others do not."""
    monkeypatch.setitem(KINDS, "python", _IN_A_WORKER)


@pytest.fixture(scope="session")
def signers(tmp_path_factory):
    """Real SSH keys. `dev` is the author of every test commit."""
    folder = tmp_path_factory.mktemp("keys")
    made = {}
    for name in ("lead", "dev", "colleague", "stranger", "ci"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        made[name] = Signer(f"{name}@example.com", folder / name)
    return made


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of this repository."""
    if not os.environ.get("EVREG_TEST_DATA"):
        pytest.skip("EVREG_TEST_DATA is not set")
    return Path(os.environ["EVREG_TEST_DATA"])

"""A pipeline installs the very evreg that wrote it, and never a name from the public index."""

import json
from types import SimpleNamespace

import pytest

from evreg.errors import UsageError
from evreg.features.scaffold import install_source as module
from evreg.features.scaffold.install_source import install_source

COMMIT, HASH = "c" * 40, "d" * 64


@pytest.fixture
def installed(monkeypatch):
    """Say what pip noted in `direct_url.json`, which an install from an index lacks."""

    def note(origin):
        text = origin and json.dumps(origin)
        monkeypatch.setattr(module, "distribution", lambda _: SimpleNamespace(read_text=lambda _: text))

    return note


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        (
            {"url": "https://me:token@h.invalid/e.git", "vcs_info": {"commit_id": COMMIT}},
            f"git+https://h.invalid/e.git@{COMMIT}",
        ),
        (
            {"url": "ssh://git@h.invalid:22/o/e", "vcs_info": {"commit_id": COMMIT}},
            f"git+https://h.invalid/o/e@{COMMIT}",
        ),
        (
            {"url": "https://h.invalid/e.whl", "archive_info": {"hashes": {"sha256": HASH}}},
            f"https://h.invalid/e.whl#sha256={HASH}",
        ),
    ],
)
def test_an_install_from_an_address_is_pinned(installed, origin, source):
    installed(origin)
    assert install_source(None) == install_source(source) == source


def test_an_install_from_a_clone_names_its_remote_only_if_that_has_this_code(installed, repo, tmp_path, monkeypatch):
    (package := tmp_path / "site-packages").mkdir()
    (package / "a.py").write_text("one")
    monkeypatch.setattr(module, "_PACKAGE", package)
    installed({"url": repo.path.as_uri(), "dir_info": {}})
    repo.git("remote", "add", "origin", "git@h.invalid:org/evreg.git")
    commit = repo.commit({"evreg/a.py": "one"})
    with pytest.raises(UsageError):
        install_source(None)  # not pushed
    repo.git("update-ref", "refs/remotes/origin/main", commit)
    assert install_source(None) == f"git+https://h.invalid/org/evreg.git@{commit}"
    repo.git("update-ref", "refs/remotes/origin/main", repo.commit({"evreg/a.py": "two"}))
    with pytest.raises(UsageError):
        install_source(None)  # the clone has moved on


def test_init_stops_and_asks_where_it_cannot_tell(installed, repo):
    installed(None)
    done = repo.evreg("init", "--ci", "github")
    assert (done.code, "--install-from" in done.err, repo.git("status", "--porcelain")) == (2, True, "")


@pytest.mark.parametrize(
    "given",
    ["evreg", "evreg==0.1.0", "git+https://h.invalid/e.git@main", f"git+https://me:pw@h.invalid/e.git@{COMMIT}"],
)
def test_a_source_that_others_could_change_or_that_holds_a_credential_is_refused(given):
    with pytest.raises(UsageError):
        install_source(given)

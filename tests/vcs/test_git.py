import pytest

import evreg
from evreg.errors import UsageError


def test_a_mistyped_folder_is_not_taken_for_the_current_one(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    with pytest.raises(UsageError, match="no Git repository here"):
        evreg.gate(cwd=repo.path / "typo")

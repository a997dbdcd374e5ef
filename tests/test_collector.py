"""The Python API leaves the caller's garbage collector as it was."""

import gc

import pytest

import evreg


def test_the_collectors_settings_are_restored_after_an_error(tmp_path):
    before = gc.get_threshold()
    with pytest.raises(evreg.EvregError):
        evreg.gate(cwd=tmp_path / "missing")
    assert gc.get_threshold() == before

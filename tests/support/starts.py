"""Starting repositories that are built once, and copied for every later test that wants the same."""

import os
import shutil
from copy import deepcopy
from functools import wraps

import pytest


def _is_new(repo):
    return [path.name for path in repo.path.iterdir()] == [".git"] and not any(repo.path.glob(".git/refs/heads/*"))


def _circumstances(repo):
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return variables, [(repo.path / ".git" / name).read_text() for name in ("HEAD", "config")]


def same_start(build):
    """For a `build(repo, ...)` that touches nothing but a new `repo`, and is not called with evreg patched."""
    built = {}

    @wraps(build)
    def build_or_copy(repo, *args, **options):
        if not _is_new(repo):
            return build(repo, *args, **options)
        key = repr((args, options, _circumstances(repo)))
        if key in built:
            value, folders, files = built[key]
            for folder in folders:
                (repo.path / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (repo.path / name).write_bytes(content)
        else:
            value = build(repo, *args, **options)
            paths = {path.relative_to(repo.path): path for path in repo.path.rglob("*")}
            folders = [name for name, path in paths.items() if path.is_dir()]
            built[key] = value, folders, {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
        return deepcopy(value)

    return build_or_copy


def built_once(build):
    """A fixture that `build`s `repo` and `origin` for its first test, and copies them for the others."""
    built = {}

    @pytest.fixture
    def fixture(repo, origin, signers, tmp_path, tmp_path_factory):
        if built:
            shutil.copytree(built["folder"], tmp_path, dirs_exist_ok=True)
            repo.git("remote", "set-url", "origin", origin.path)
        else:
            built["value"] = build(repo, signers)
            built["folder"] = shutil.copytree(tmp_path, tmp_path_factory.mktemp("built") / "copy")
        return built["value"]

    return fixture

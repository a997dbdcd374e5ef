"""Keeps any Python process that evreg starts on the code being measured.

It is found through PYTHONPATH, so it may run under a Python that has no evreg installed.
"""

from __future__ import annotations

import contextlib
import filecmp
import functools
import importlib
import importlib.machinery
import json
import os
import sys
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class _FreshSource(importlib.machinery.SourceFileLoader):
    """Bytecode is trusted by size and second, so after a quick edit or checkout it can be stale."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def _under(folder: str, path: str) -> bool:
    return path.startswith(folder + os.sep)


class _Guard:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.python_home = os.path.realpath(sys.base_prefix)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if path is None and self._belongs_to_src(name, spec):
            spec = importlib.machinery.PathFinder.find_spec(name, [os.path.join(self.settings["root"], "src")]) or spec
        if spec is None or not spec.has_location or not spec.origin or name.partition(".")[0] == "evreg":
            return spec
        if spec.origin.startswith(_STANDARD_LIBRARY) and "-packages" not in spec.origin:
            return spec  # most of a start's imports, and resolving links for each would slow it
        file = os.path.realpath(spec.origin)
        installed = self._is_installed(file)
        if _under(self.settings["top"], file):
            if not installed and type(spec.loader) is importlib.machinery.SourceFileLoader:
                spec.loader = _FreshSource(name, spec.origin)
                return spec
            if self.settings["origin"]:
                return spec
        if self._is_other_code(name, file, installed):
            with open(self.settings["alarm"], "a", encoding="utf-8") as alarm:
                alarm.write(f"{name} from {file}\n")
            raise ImportError(f"{name} would come from {file}, which is not the code being measured")
        return spec

    def _belongs_to_src(self, name: str, spec: Any) -> bool:
        """Whether to look in src/: for a name that is found nowhere, or only in an install of another revision."""
        if spec is None:
            return name in self.settings["packages"]
        file = os.path.realpath(spec.origin) if spec.has_location and spec.origin else ""
        if not (file and self.settings["origin"]) or _under(self.settings["top"], file):
            return False
        return self._is_other_code(name, file, self._is_installed(file))

    def _is_installed(self, file: str) -> bool:
        return "site-packages" in file or "dist-packages" in file or _under(self.python_home, file)

    def _is_other_code(self, name: str, file: str, installed: bool) -> bool:
        origin = self.settings["origin"]
        if origin and _under(origin, file) and not installed:
            return True
        parts = name.split(".")
        if parts[0] not in self.settings["packages"] or parts[0] in getattr(sys, "stdlib_module_names", ()):
            return False
        if origin:
            return True
        # In the work tree, an installed copy of the project is fine while it is up to date.
        stems = [os.path.join(self.settings["root"], folder, *parts) for folder in ("", "src")]
        own = [stem + ending for stem in stems for ending in (".py", "/__init__.py") if os.path.isfile(stem + ending)]
        return bool(own) and not any(filecmp.cmp(file, path, shallow=False) for path in own)


def _into_checkout(entry: str, origin: str, top: str) -> str:
    """An editable install puts a folder of the work tree on the path. The checkout has its own copy of that."""
    real = os.path.realpath(entry)
    moved = top + real[len(origin) :] if real == origin or _under(origin, real) else ""
    return moved if os.path.isabs(entry) and os.path.isdir(moved) and "-packages" not in real else entry


def _log_reads(top: str, origin: str, log: str) -> None:
    """Append to `log` each path of the project that the process uses, once, after a word for how it was used."""
    seen, is_app = {("read", log)}, False

    def note(use: str, path: Any) -> None:
        nonlocal is_app
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        path = os.fsdecode(path)
        if (use, path) in seen or "-packages" in path or path.startswith(_STANDARD_LIBRARY):
            return
        seen.add((use, path))
        with contextlib.suppress(OSError, ValueError):
            real = os.path.realpath(path)
            # A launcher that builds the project reads its README, but runs none of its code.
            is_code = use == "read" and real.endswith(".py") and os.path.basename(real) != "setup.py"
            is_app = is_app or (is_code and _under(top, real))
            if is_app and (_under(top, real) or (origin and _under(origin, real))):
                with open(log, "ab") as file:
                    file.write(os.fsencode(f"{use} {real}\0"))

    def audit(event: str, arguments: Any) -> None:
        if event == "sqlite3.connect" or (event == "open" and not arguments[2] & os.O_WRONLY):
            note("read", arguments[0])
        elif origin and event in ("os.listdir", "os.scandir"):
            note("listed", arguments[0])
        elif origin and event == "open" and not isinstance(arguments[0], int):
            note("needed", os.path.dirname(arguments[0]))  # to write a file in

    def noting_misses(stat: Any, path: Any, **options: Any) -> Any:
        try:
            return stat(path, **options)
        except FileNotFoundError:
            note("needed", path)
            raise

    sys.addaudithook(audit)
    if origin:
        # Asking whether a file exists raises no audit event. Libraries look for `os.stat` in these sets.
        os.stat = functools.update_wrapper(functools.partial(noting_misses, os.stat), os.stat)
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(os.stat)


if __name__ == "sitecustomize" and "EVREG_IMPORT_GUARD" in os.environ:
    _settings = json.loads(os.environ["EVREG_IMPORT_GUARD"])
    sys.meta_path.insert(0, _Guard(_settings))
    if "EVREG_READ_LOG" in os.environ:
        _log_reads(_settings["top"], _settings["origin"], os.environ["EVREG_READ_LOG"])
    # Let the sitecustomize that this one hides run too.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if _settings["origin"]:
        sys.path[:] = [_into_checkout(entry, _settings["origin"], _settings["top"]) for entry in sys.path]
    _self = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = _self

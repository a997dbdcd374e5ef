"""Keeps any Python process that evreg starts on the code being measured.

It is found through PYTHONPATH, so it may run under a Python that has no evreg installed.
"""

from __future__ import annotations

import filecmp
import importlib
import importlib.machinery
import json
import os
import sys
from typing import Any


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
        if spec is None or not spec.has_location or not spec.origin or name.partition(".")[0] == "evreg":
            return spec
        file = os.path.realpath(spec.origin)
        installed = "site-packages" in file or "dist-packages" in file or _under(self.python_home, file)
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


if __name__ == "sitecustomize" and "EVREG_IMPORT_GUARD" in os.environ:
    sys.meta_path.insert(0, _Guard(json.loads(os.environ["EVREG_IMPORT_GUARD"])))
    # Let the sitecustomize that this one hides run too.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _self = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = _self

"""The text behind a case's `context_ref`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from evreg.project.documents import decode_with_lf
from evreg.project.project import Project


def context_filler(project: Project) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A function that gives a case's fields the `context` that they refer to."""

    @lru_cache(maxsize=64)
    def read(reference: str) -> str | None:
        tree, path = project.tree, project.path(reference)
        data = tree.read(path) if tree.is_file(path) else None
        # Folders and binary files are left for the system to open.
        return None if data is None or b"\0" in data else decode_with_lf(data, path)

    def fill(fields: Mapping[str, Any]) -> dict[str, Any]:
        refers = "context" not in fields and "context_ref" in fields
        return {**fields, "context": read(fields["context_ref"])} if refers else dict(fields)

    return fill

"""The code and prompts of graders. An export only names them, so an edit would otherwise go unseen."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from evreg.features.imports.foreign_json import map_texts
from evreg.project.tree import Tree

_NAMED_FILE = re.compile(r"(?:file://)?(?P<path>[^\n:]{1,300}\.[A-Za-z]\w{0,5})(?::[\w.]+)?")


class GraderFiles:
    """Tools write paths relative to folders that we don't know, so a path matches every file that ends with it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in sorted(self.tree.files):
            paths.setdefault(posixpath.basename(path), []).append(path)
        return paths

    def _matching(self, named: str) -> list[str]:
        tail = re.sub(r"^(\.\./)+", "", posixpath.normpath(named))
        paths = self._by_base_name.get(posixpath.basename(tail), ())
        return [
            path for path in paths if f"/{path}".endswith(f"/{tail}") or (tail[0] == "/" and tail.endswith(f"/{path}"))
        ]

    def pinned(self, value: Any, prefix: str = "file://") -> Any:
        """Settings in which each file name that starts with `prefix` is joined by the file's content id."""

        def pin(text: str) -> Any:
            match = _NAMED_FILE.fullmatch(text) if text.startswith(prefix) else None
            if match and (paths := self._matching(match["path"])):
                return {"file": posixpath.basename(text), "content": [self.tree.files[path] for path in paths]}
            return text

        return map_texts(pin, value)

    def _statements(self, path: str) -> Iterator[tuple[ast.stmt, str]]:
        text = self.tree.read(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        try:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(text).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return
        lines = text.split("\n")
        for node in body:
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            yield node, "\n".join(lines[first - 1 : node.end_lineno])

    def _module(self, dotted: str, importer: str, level: int) -> list[str]:
        stem = dotted.replace(".", "/")
        if level:
            stem = posixpath.normpath(posixpath.join(importer, *[".."] * level, stem))
        return self._matching(f"{stem}.py") or self._matching(f"{stem}/__init__.py")

    def _imported(self, node: ast.Import | ast.ImportFrom, name: str, path: str) -> Iterator[tuple[str, str | None]]:
        """The repository's modules behind an imported name, each with the name wanted there; None is all of it."""
        for alias in node.names:
            if alias.name != "*" and (alias.asname or alias.name.partition(".")[0]) != name:
                continue
            if isinstance(node, ast.Import):
                yield from ((module, None) for module in self._module(alias.name, path, 0))
                continue
            yield from (
                (module, name if alias.name == "*" else alias.name)
                for module in self._module(node.module or "", path, node.level)
            )
            dotted = ".".join(filter(None, (node.module, alias.name)))
            yield from ((module, None) for module in self._module(dotted, path, node.level))

    def _closure(self, start: list[tuple[str, str | None]]) -> list[str]:
        """The text of these definitions, and of every definition in the repository that they use."""
        modules: dict[str, list[tuple[ast.stmt, str]]] = {}
        texts, seen, waiting = set(), set(start), list(start)
        while waiting:
            path, name = waiting.pop()
            if path not in modules:
                modules[path] = list(self._statements(path))
            used: set[tuple[str, str | None]] = set()
            for node, text in modules[path]:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    used.update(self._imported(node, name, path) if name else ())
                elif name is None or name in _defined(node):
                    texts.add(text)
                    used.update((path, part.id) for part in ast.walk(node) if isinstance(part, ast.Name))
            waiting += used - seen
            seen |= used
        return sorted(texts)

    @cached_property
    def _scorer_modules(self) -> list[str]:
        found = self.tree.git.attempt("grep", "-l", "-z", "--untracked", "-E", r"@([a-z_]+\.)*scorer", "--", "*.py")
        return [path for path in found.stdout.decode(errors="replace").split("\0") if path in self.tree.files]

    def scorer_code(self, name: str) -> list[str]:
        """The code of the repository's own Inspect scorer of this name. A task or solver beside it is left out."""
        start: list[tuple[str, str | None]] = [
            (path, node.name)
            for path in self._scorer_modules
            for node, _ in self._statements(path)
            if isinstance(node, ast.FunctionDef) and name in _registered_as(node)
        ]
        return self._closure(start)


def _defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
        return set()
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _registered_as(function: ast.FunctionDef) -> Iterator[str]:
    for decorator in function.decorator_list:
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).rpartition(".")[2] == "scorer":
            given = (word.value for word in decorator.keywords if word.arg == "name")
            yield next((str(value.value) for value in given if isinstance(value, ast.Constant)), function.name)

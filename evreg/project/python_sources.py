"""The repository modules that a Python file imports, found without running it."""

import ast
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from evreg.models.paths import join
from evreg.project.tree import Tree


def _module_files(tree: Tree, folder: str, module: str) -> Iterator[str]:
    """The module's file and its parents' `__init__.py`."""
    for part in filter(None, module.split(".")):
        folder = join(folder, part)
        yield from (path for path in (f"{folder}.py", f"{folder}/__init__.py") if tree.is_file(path))


def _imports(source: bytes) -> Iterator[tuple[int, str]]:
    """(levels up, dotted name) for everything that might be a module."""
    try:
        syntax = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # importing it reports the error
    for node in ast.walk(syntax):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and isinstance(name := node.args[0], ast.Constant):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called in ("import_module", "__import__") and isinstance(name.value, str):
                yield 0, name.value


def _search_path(root: str) -> tuple[str, ...]:
    return root, join(root, "src")


def _homes(tree: Tree) -> dict[str, set[str]]:
    """A top-level module's name -> every folder outside a package from which it could be imported."""
    homes = defaultdict(set)
    for path in (path for path in tree.files if path.endswith(".py")):
        folder = ""
        for part in path.removesuffix(".py").split("/"):
            homes[part].add(folder)
            if f"{(folder := join(folder, part))}/__init__.py" in tree.files:
                break
    return homes


def script_sources(tree: Tree, root: str, *scripts: str) -> dict[str, str]:
    found, moves_path = _closure(tree, root, scripts, {})
    # What such code adds to the path is known only once it runs, so any module of the right name counts.
    return _closure(tree, root, scripts, _homes(tree))[0] if moves_path else found


def _closure(
    tree: Tree, root: str, scripts: Iterable[str], homes: Mapping[str, set[str]]
) -> tuple[dict[str, str], bool]:
    """The scripts with all that they import, and whether any of it touches `sys.path`."""
    found: dict[str, str] = {}
    moves_path = False
    pending = list(scripts)
    while pending:
        path = pending.pop()
        if path in found:
            continue
        (found[path],) = tree.content_ids(path).values()
        beside, source = posixpath.dirname(path), tree.read(path)
        moves_path = moves_path or b"sys.path" in source or b"addsitedir" in source
        for level, module in set(_imports(source)):
            anywhere = (*_search_path(root), "", beside, *homes.get(module.partition(".")[0], ()))
            folders = (join(beside, "../" * (level - 1)),) if level else anywhere
            for folder in dict.fromkeys(folders):
                if not folder.startswith(".."):
                    pending.extend(_module_files(tree, folder, module))
    return found, moves_path


def module_sources(tree: Tree, root: str, module: str) -> dict[str, str]:
    files = (path for folder in _search_path(root) for path in _module_files(tree, folder, module))
    return script_sources(tree, root, *files)


def top_level_packages(tree: Tree, root: str) -> list[str]:
    inits = (path for path in tree.files if path.endswith("/__init__.py"))
    folders = (posixpath.split(posixpath.dirname(path)) for path in inits)
    return sorted({name for parent, name in folders if parent in _search_path(root)})

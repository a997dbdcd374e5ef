"""Which files and settings a run depends on, and their hashes."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import pairwise

from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.config import VARIABLE, SystemSpec
from evreg.models.paths import join, matcher
from evreg.models.project import SystemInputs
from evreg.project.python_sources import module_sources, script_sources
from evreg.project.tree import Tree

_PROSE = re.compile(r"(readme|changelog)([._-][\w-]+)?(\.(md|rst|txt|adoc|markdown))?", re.IGNORECASE)
_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.(txt|in)|Pipfile|environment\.ya?ml|pylock.*\.toml"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|go\.(mod|sum)|Cargo\.toml|Gemfile|pom\.xml|\.python-version|.*\.lock"
)
_WORD = re.compile(r"""[^\s;&|<>()'"=]+""")


def _within(folder: str, path: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def _default_deps(root: str) -> Callable[[str], bool]:
    left_out = matcher(["policies/", "reports/"], root)

    def depends(path: str) -> bool:
        folder, name = posixpath.split(path)
        is_prose = folder in ("", root) and _PROSE.fullmatch(name) and not name.endswith(".py")
        return not is_prose and not left_out(path)

    return depends


def _by_default(deps: Collection[str] | None) -> bool:
    """Whether `deps` is the default, perhaps with some exclusions."""
    return deps is None or (bool(deps) and all(pattern.startswith("!") for pattern in deps))


def deps_files(tree: Tree, root: str, deps: Collection[str] | None) -> dict[str, str]:
    """The files under `deps`, without `.evreg/`, whose settings count by their parsed content."""
    for pattern in deps or ():
        if not pattern.startswith("!") and not tree.select(matcher([pattern], root)):
            raise DefinitionError(f"deps: '{pattern}' matches no file", fix="Correct the path, or remove it.")
    declared = matcher(deps or (), root)
    default = _default_deps(root)
    by_default = _by_default(deps)
    own = {join(root, ".evreg/config.yaml"), join(root, ".evreg/allowed_signers")}

    def depends(path: str) -> bool:
        if by_default:
            return path not in own and default(path) and (deps is None or declared(path))
        return path not in own and declared(path)

    return tree.select(depends)


def _manifests(tree: Tree, root: str) -> dict[str, str]:
    def is_manifest(path: str) -> bool:
        folder, name = posixpath.split(path)
        return bool(_MANIFEST.fullmatch(name)) and (_within(root, path) or _within(folder, root))

    return tree.select(is_manifest)


def model_files(tree: Tree, root: str, spec: SystemSpec) -> dict[str, str]:
    paths = (*spec.model.files, *(spec.chat.files() if spec.chat else ()))
    return {name: blob for path in paths for name, blob in tree.content_ids(join(root, path)).items()}


def named_files(tree: Tree, root: str, spec: SystemSpec) -> dict[str, str]:
    """The files that a system's definition names, and the repository modules that they import."""
    files = model_files(tree, root, spec)
    if spec.python:
        files |= module_sources(tree, root, spec.python.partition(":")[0])
    if spec.replay:
        files |= tree.content_ids(join(root, spec.replay))
    for argv in filter(None, (spec.command, spec.start, spec.setup)):
        # The script behind `sh -c "python run.py"` or `--config=run.toml` is named too.
        words = (part for word in argv for part in ([word] if join(root, word) in tree.files else _WORD.findall(word)))
        for previous, word in pairwise(("", *words)):
            path = join(root, word)
            if previous == "-m":
                files |= module_sources(tree, root, f"{word}.__main__")
            elif path in tree.files:
                files |= script_sources(tree, root, path) if path.endswith(".py") else tree.content_ids(path)
    return files


def system_inputs(
    tree: Tree,
    root: str,
    name: str,
    spec: SystemSpec,
    contexts: Collection[str],
    parsed: Collection[str],
    is_suite_file: Callable[[str], bool],
) -> SystemInputs:
    """`parsed` names the suite's own files, which the suite hash already covers whatever their formatting."""
    files = {path: blob for path, blob in deps_files(tree, root, spec.deps).items() if path not in parsed}
    named = _manifests(tree, root) | named_files(tree, root, spec)
    for path in contexts:
        named |= tree.content_ids(join(root, path))
    suite_files = frozenset(filter(is_suite_file, files.keys() - named.keys()) if _by_default(spec.deps) else ())
    files |= named
    # A link's own blob says nothing about what lies behind it.
    for link in tree.links & files.keys():
        try:
            files |= tree.content_ids(link)
        except DefinitionError:
            continue
    # A script that has lost its permission to run is another system.
    files |= {path: f"{files[path]}+x" for path in tree.executables & files.keys()}
    model = {
        "id": spec.model.id,
        "params": spec.model.params,
        "files": model_files(tree, root, spec),
        "chat": spec.behaviour().get("chat"),
    }
    return SystemInputs(name, spec, digest_settings(model), files, suite_files)


def source_hash(root: str, label: str, suite_hash: str, system: SystemInputs) -> str:
    parts = {"root": root, "suite": [label, suite_hash], "model": system.model_hash, "files": system.files}
    return digest({**parts, "system": digest_settings(system.spec.behaviour())})


def system_hash(root: str, system: SystemInputs, environ: Mapping[str, str]) -> str:
    """All that decides an answer beside the case itself."""
    files = {path: blob for path, blob in system.files.items() if path not in system.suite_files}
    return inputs_hash(source_hash(root, "", "", replace(system, files=files)), system, environ)


def model_hash(system: SystemInputs, environ: Mapping[str, str]) -> str:
    if not system.spec.env:
        return system.model_hash
    return digest([system.model_hash, {name: environ.get(name) for name in system.spec.env}])


def inputs_hash(source: str, system: SystemInputs, environ: Mapping[str, str]) -> str:
    """The source hash, joined by the environment values that shape behaviour or choose the endpoint."""
    spec = system.spec
    written = " ".join((spec.endpoint, *(spec.command or ()), *(spec.start or ())))
    names = {*spec.env, *VARIABLE.findall(written)}
    return digest([source, {name: environ.get(name) for name in names}]) if names else source

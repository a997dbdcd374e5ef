"""Which files and settings a run depends on, and their hashes."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import pairwise

from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.config import VARIABLE, SystemSpec
from evreg.models.paths import join, matcher
from evreg.models.project import SystemInputs
from evreg.project.dvc_pointers import LOCK
from evreg.project.python_sources import module_sources, script_sources
from evreg.project.tree import Tree

_PROSE = re.compile(r"(readme|changelog)([._-][\w-]+)?(\.(md|rst|txt|adoc|markdown))?", re.IGNORECASE)
_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.(txt|in)|Pipfile|environment\.ya?ml|pylock.*\.toml"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|go\.(mod|sum)|Cargo\.toml|Gemfile|pom\.xml|\.python-version|.*\.lock"
)
_CARD_MARK = b"<!-- evreg sources "
_WORD = re.compile(r"""[^\s;&|<>()'"=]+""")


def _within(folder: str, path: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def _is_card(tree: Tree, path: str) -> bool:
    if path.endswith(".j2") or f"{path}.j2" in tree.files:
        return True
    return path.endswith(".md") and path in tree.files and path not in tree.links and _CARD_MARK in tree.read(path)


def _default_deps(tree: Tree, root: str) -> Callable[[str], bool]:
    """Everything but the README, the changelog, and evreg's policies, cards and reports."""
    in_policies, in_reports, is_written = (matcher([name], root) for name in ("policies/", "reports/", "reports/out/"))

    def depends(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if in_policies(path):
            return not name.lower().endswith((".yaml", ".yml"))
        if in_reports(path):
            return not (is_written(path) or _is_card(tree, path))
        return not (folder in ("", root) and _PROSE.fullmatch(name) and not name.endswith(".py"))

    return depends


def under_old_default(root: str, files: Mapping[str, str]) -> dict[str, str]:
    """Format 1 left all of policies/ and reports/ out of the default `deps`."""
    left_out = matcher(["policies/", "reports/"], root)
    return {path: blob for path, blob in files.items() if not left_out(path)}


def _by_default(deps: Collection[str] | None) -> bool:
    """Whether `deps` is the default, perhaps with some exclusions."""
    return deps is None or (bool(deps) and all(pattern.startswith("!") for pattern in deps))


def deps_files(tree: Tree, root: str, deps: Collection[str] | None) -> dict[str, str]:
    """The files under `deps`, without `.evreg/`, whose settings count by their parsed content."""
    declared = matcher(deps or (), root)
    default = _default_deps(tree, root)
    by_default = _by_default(deps)
    own = {join(root, ".evreg/config.yaml"), join(root, ".evreg/allowed_signers")}

    def depends(path: str) -> bool:
        if by_default:
            return path not in own and default(path) and (deps is None or declared(path))
        return path not in own and declared(path)

    files = tree.select(depends)
    exclusions = [pattern for pattern in deps or () if pattern.startswith("!")]
    not_excluded = matcher([".", *exclusions], root)
    for pattern in (pattern for pattern in deps or () if pattern not in exclusions):
        wanted = matcher([pattern], root)
        entered = tree.stored_folders_entered_by(join(root, pattern))
        opened = (folder for folder in entered if folder not in files and (not_excluded(folder) or "*" not in pattern))
        inner = {path: blob for folder in opened for path, blob in tree.content_ids_under(folder, wanted).items()}
        if not (inner or any(map(wanted, files)) or tree.select(wanted) or any(folder in files for folder in entered)):
            raise DefinitionError(f"deps: '{pattern}' matches no file", fix="Correct the path, or remove it.")
        files |= {path: blob for path, blob in inner.items() if depends(path)}
    return files


def manifests_among(files: Mapping[str, str]) -> dict[str, str]:
    """The files that say which packages are installed. DVC's lock file only says what its stages made."""
    names = {path: posixpath.basename(path) for path in files}
    return {path: files[path] for path, name in names.items() if _MANIFEST.fullmatch(name) and name != LOCK}


def _manifests(tree: Tree, root: str) -> dict[str, str]:
    def is_manifest(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return bool(_MANIFEST.fullmatch(name)) and (_within(root, path) or _within(folder, root))

    return tree.select(is_manifest)


def _in_excluded_folders(root: str, deps: Collection[str], paths: Iterable[str], used: Collection[str]) -> set[str]:
    """The paths whose folder `deps` excludes by name, unless a file in `used` lies in it too."""
    included = matcher(["**", *deps], root)
    folders = {path: posixpath.dirname(path) for path in paths if _within(root, path) and not included(path)}
    return {
        path
        for path, folder in folders.items()
        if folder != root and not included(f"{folder}/_") and not any(_within(folder, other) for other in used)
    }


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
            elif path in tree.files or (tree.holder_of(path) and tree.is_file(path)):
                files |= script_sources(tree, root, path) if path.endswith(".py") else tree.content_ids(path)
    return files


def _resolved(tree: Tree, files: dict[str, str]) -> dict[str, str]:
    # A link's own blob says nothing about what lies behind it.
    for link in tree.links & files.keys():
        with suppress(DefinitionError):
            files |= tree.content_ids(link)
    # A script that has lost its permission to run is another system.
    return files | {path: f"{files[path]}+x" for path in tree.executables & files.keys()}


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
    declared = deps_files(tree, root, spec.deps)
    named = named_files(tree, root, spec)
    manifests = _manifests(tree, root)
    unused = _in_excluded_folders(root, spec.deps or (), manifests, [*declared, *named])
    always = named | {path: blob for path, blob in manifests.items() if path not in unused}
    of_cases = {path: blob for context in contexts for path, blob in tree.content_ids(join(root, context)).items()}
    outside_suite = {path: blob for path, blob in declared.items() if path not in parsed}
    suites, by_default = join(root, "suites"), _by_default(spec.deps)
    old = under_old_default(root, outside_suite) if by_default else outside_suite

    def only_grades(path: str) -> bool:
        """A file outside suites/ that the suite reads, such as a schema, may well be the app's too."""
        if _within(suites, path):
            return path in parsed or is_suite_file(path)
        return by_default and is_suite_file(path)

    model = {
        "id": spec.model.id,
        "params": spec.model.params,
        "files": model_files(tree, root, spec),
        "chat": spec.behaviour().get("chat"),
    }
    return SystemInputs(
        name,
        spec,
        digest_settings(model),
        files=_resolved(tree, outside_suite | always | of_cases),
        own_files=_resolved(tree, {path: blob for path, blob in declared.items() if not only_grades(path)} | always),
        context_files=frozenset(of_cases),
        old_files=_resolved(tree, old | manifests | named | of_cases) if unused or old != outside_suite else None,
    )


def source_hash(root: str, label: str, suite_hash: str, system: SystemInputs) -> str:
    parts = {"root": root, "suite": [label, suite_hash], "model": system.model_hash, "files": system.files}
    return digest({**parts, "system": digest_settings(system.spec.behaviour())})


def old_source_hash(root: str, label: str, suite_hash: str, system: SystemInputs) -> str:
    return source_hash(root, label, suite_hash, system._replace(files=system.old_files or system.files))


def system_hash(root: str, system: SystemInputs, environ: Mapping[str, str]) -> str:
    """All that decides an answer beside the case itself."""
    return inputs_hash(source_hash(root, "", "", system._replace(files=system.own_files)), system, environ)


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

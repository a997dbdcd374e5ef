"""Making each variant from the work tree. Whatever can be wrong with one is found here, before any call."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import PurePath

from evreg.describe import some
from evreg.errors import UsageError, suggest
from evreg.features.experiments.settings import Setting
from evreg.features.experiments.store import Experiment, FileEdit, Outcome, with_keys
from evreg.hashing import digest, digest_bytes
from evreg.models.config import SystemSpec
from evreg.project.documents import read_file
from evreg.project.project import CONFIG, Project
from evreg.runner.checkouts import reaches_into
from evreg.systems.prices import NO_TOKENS, cost_of
from evreg.workflows.run import RunRequest
from evreg.workflows.session import Session
from evreg.workflows.target import RunTarget


class Variant(RunTarget):
    """One experiment, on one suite."""

    experiment: Experiment
    swapped: dict[str, bytes]  # the new content of the files that `--file` replaces

    def uncommitted(self) -> str:
        """Even a variant that equals HEAD is a draft, so its run is never shared."""
        return "it is an experiment"


def _path_of(session: Session, setting: Setting) -> str:
    """The repository path of the file that a setting edits."""
    project = session.workspace
    if not setting.file:
        return project.tree.resolve(project.path(CONFIG))
    path = project.tree.resolve(PurePath(os.path.relpath(session.cwd / setting.file, session.top)).as_posix())
    if project.tree.holder_of(path) in project.tree.tracked:
        fix = "Vary the setting that names the file, with -S."
        raise UsageError("an experiment cannot edit a file that DVC tracks", where=setting.file, fix=fix)
    if not project.tree.is_file(path):
        raise UsageError(f"there is no file '{setting.file}'", fix=suggest(path, list(project.tree.files)[:1000]))
    return path


def _only_system(bases: Sequence[RunTarget]) -> str:
    if len(systems := sorted({base.system.name for base in bases})) > 1:
        fix = f"Name the suites of one, or write -S {CONFIG}:systems.{systems[0]}.KEY=VALUE"
        raise UsageError(f"-S could mean the system {' or '.join(systems)}", fix=fix)
    return systems[0]


def _refuse_unseen_edits(targets: Sequence[RunTarget], paths: set[str]) -> None:
    """A variant that the system never sees would be ranked as if it had been tried."""
    for target in targets:
        spec, top = target.system.spec, target.session.top
        if own := sorted(paths & target.system.files.keys()):
            if spec.is_already_running:
                what = f"a server that is already running would not see the edit to {some(own)}"
                raise UsageError(what, fix="Give the system a `start` command.")
            for word in (*(spec.command or ()), *(spec.start or ())):
                if reaches_into(top, os.path.expandvars(word)):
                    what = f"'{word}' lies in the work tree, and would not see the edit to {some(own)}"
                    raise UsageError(what, fix="Name it relative to the project root.")
    read = ((t.system.files, t.loaded.resources.parsed, t.loaded.resources.hashed) for t in targets)
    if unread := paths.difference(*(files for kinds in read for files in kinds)):
        fix = "If the system reads it, add it to `deps`, and do not have Git ignore it."
        raise UsageError(f"{some(sorted(unread))} is no input of the system or the suite", fix=fix)


def _target(base: RunTarget, project: Project) -> Variant:
    name, loaded = base.key[0], project.suite(base.key[0], holdout=False)
    held_out = base.project.suite(name, holdout=True)
    if not loaded or (held_out and loaded.suite.cases.keys() & held_out.suite.cases.keys()):
        raise UsageError(f"this changes which cases of {name} are held out", fix="Experiments never use those cases.")
    return Variant(base.session, project, project, loaded)


def _name(settings: Sequence[Setting], identity: object) -> str:
    """The same sweep gives the same names, which is how it resumes."""
    words = (re.sub(r".*/|\.[a-z]\w*$", "", setting.text) for setting in settings)  # a path by its file's name
    slug = re.sub(r"[^a-z0-9_.]+", "-", "-".join(words).lower())[:32].strip("-.")
    return f"{slug or 'exp'}-{digest(identity)[:6]}"


def _edited_files(
    session: Session, settings: Sequence[Setting], system: str
) -> tuple[dict[str, bytes], dict[str, FileEdit]]:
    by_path: dict[str, list[Setting]] = {}
    for setting in settings:
        by_path.setdefault(_path_of(session, setting), []).append(setting)
    contents, files = {}, {}
    for path, own in by_path.items():
        before, keys = session.workspace.tree.read(path), tuple(setting for setting in own if setting.key)
        if keys and len(keys) < len(own):
            raise UsageError(f"both -S and --file change {path}", fix="Use one of them.")
        after = with_keys(before, path, keys, system) if keys else read_file(session.cwd / own[0].text, own[0].text)
        contents[path] = after
        files[path] = FileEdit(before=digest_bytes(before), after=digest_bytes(after), keys=keys)
    return contents, files


def _keeps_price(old: SystemSpec, new: SystemSpec) -> bool:
    return bool(new.price and (new.price.input or new.price.output) and new.price == old.price)


def _needs_list_price(old: SystemSpec, new: SystemSpec) -> bool:
    """Whether it asks for another model than `price` was written for, and one that the price list knows."""
    if new.model.id == old.model.id or not _keeps_price(old, new):
        return False
    return cost_of(new.model_copy(update={"price": None}), NO_TOKENS, "", os.path.expandvars(new.endpoint)) is not None


def make_variants(bases: Sequence[RunTarget], settings: Sequence[Setting], request: RunRequest) -> list[Variant]:
    """`bases` are the suites to run, as the work tree defines them."""
    session = bases[0].session
    tree = session.workspace.tree
    system = "" if all(setting.file for setting in settings) else _only_system(bases)
    contents, files = _edited_files(session, settings, system)
    project = session.workspace.edited(contents)
    if system and _needs_list_price(bases[0].system.spec, project.config.systems[system]):
        contents, files = _edited_files(session, [*settings, Setting("", "price", "null")], system)
        project = session.workspace.edited(contents)
    targets = [_target(base, project) for base in bases]
    _refuse_unseen_edits(targets, contents.keys() - {tree.resolve(project.path(CONFIG))})
    identity = [settings, [target.inputs_hash for target in targets], request.where, request.limit]
    experiment = Experiment(
        name=_name(settings, identity),
        root=session.root,
        created=datetime.now(UTC).isoformat(),
        commit=tree.commit,
        system=system,
        settings={setting.label: setting.value for setting in settings},
        files=files,
        suites={target.key[0]: Outcome() for target in targets},
        priced_for={
            base.key[0]: base.system.spec.model.id
            for base, target in zip(bases, targets, strict=True)
            if _keeps_price(base.system.spec, target.system.spec)
        },
    )
    swapped = {path: data for path, data in contents.items() if not files[path].keys}
    for target in targets:
        target.experiment, target.swapped = experiment, swapped
    return targets

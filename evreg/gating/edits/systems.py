"""Edits to systems, models and storage."""

from collections.abc import Iterator

from evreg.describe import describe_edits, some
from evreg.models.changes import Change, Edit, Effect
from evreg.models.config import SystemSpec
from evreg.models.paths import join, matcher
from evreg.models.project import Definitions, SystemInputs

_CLASSIFIED = ("model", "deps", "env")


def _deps_cover(old: tuple[str, ...] | None, new: tuple[str, ...] | None, root: str) -> bool:
    """Whether `new` takes in everything that `old` would, files yet to be written included."""
    includes = [pattern for pattern in new or () if not pattern.startswith("!")]
    if {*(new or ())} - {*includes} - {*(old or ())}:
        return False
    if not includes:
        return new != ()
    before = [pattern for pattern in old or () if not pattern.startswith("!")] or ["."]
    return old == () or all(pattern in includes or matcher(includes, root)(join(root, pattern)) for pattern in before)


def _input_edits(old: SystemInputs, new: SystemInputs, candidate: Definitions) -> Iterator[tuple[str, Edit]]:
    was, now = old.spec, new.spec
    dropped = sorted(path for path in old.files if path not in new.files and path in candidate.files)
    if was.deps != now.deps:
        wider = not dropped and _deps_cover(was.deps, now.deps, candidate.root)
        after, before = (
            "the whole repository" if deps is None else ", ".join(deps) or "nothing" for deps in (now.deps, was.deps)
        )
        lost = f"; changes to {some(dropped)} would go unmeasured" if dropped else ""
        yield "deps", ("tightens" if wider else "loosens", f"deps is now {after}, was {before}{lost}")
    elif dropped and {*was.model.files} > {*now.model.files}:
        yield "model files", ("loosens", f"changes to {some(dropped)} would go unmeasured")
    if undeclared := sorted({*was.env} - {*now.env}):
        yield "env", ("loosens", f"{some(undeclared)} no longer counts as an input")
    if declared := sorted({*now.env} - {*was.env}):
        yield "env", ("tightens", f"{some(declared)} now counts as an input")


def _spec_edits(was: SystemSpec, now: SystemSpec) -> Iterator[tuple[str, Edit]]:
    if was.deterministic != now.deterministic:
        edit: Edit = (
            ("tightens", "it is now deterministic")
            if now.deterministic
            else ("loosens", "its changes may now be put down to noise")
        )
        yield "deterministic", edit
    if now.replay and not was.replay:
        yield "kind", ("loosens", "it now replays recorded outputs instead of being called")
    if was.price != now.price and was.model.id == now.model.id:
        dearer = was.price and now.price and now.price.input >= was.price.input and now.price.output >= was.price.output
        yield (
            "price",
            ("neutral" if dearer else "loosens", "the same model is priced differently, which moves cost_per_task"),
        )


def changed_files(old: SystemInputs, new: SystemInputs, root: str) -> list[str]:
    """The system's own changed files; other suites' definitions are inputs only by default."""
    is_definition = matcher(["suites/"], root)
    named = {join(root, path) for path in (new.spec.replay or "", *new.spec.model.files)}
    paths = (path for path in {*old.files, *new.files} if old.files.get(path) != new.files.get(path))
    return sorted(path for path in paths if path in named or not is_definition(path))


def has_changed(old: SystemInputs, new: SystemInputs, root: str) -> bool:
    return old.spec.behaviour() != new.spec.behaviour() or bool(changed_files(old, new, root))


def _edits(base: Definitions, candidate: Definitions, label: str) -> Iterator[Change]:
    old, new = base.systems[label], candidate.systems[label]
    owners = base.owners_of(candidate.suites[label].name)

    def change(kind: str, subject: str, edit: Edit, details: tuple[str, ...] = ()) -> Change:
        message = f"system {new.name}: {edit[1]}"
        return Change(
            kind=kind, subject=f"{new.name}/{subject}", effect=edit[0], message=message, details=details, owners=owners
        )

    if old.name != new.name:
        # A system that is still there, and no longer measured, could be broken unseen.
        effect: Effect = "loosens" if old.name in candidate.config.systems else "neutral"
        yield change("system", label, (effect, f"it now answers {label}, in place of {old.name}"))
    yield from (
        change("system", *item) for item in (*_input_edits(old, new, candidate), *_spec_edits(old.spec, new.spec))
    )
    if old.model_hash != new.model_hash:
        models = [side.spec.model for side in (old, new)]
        words = (
            f"the model is now {models[1].id}, was {models[0].id}"
            if models[0].id != models[1].id
            else "the model's parameters, prompt or files changed"
        )
        details = describe_edits(*(model.model_dump(mode="json", exclude={"id"}) for model in models))
        yield change("model", "model", ("neutral", words), details)
    before, after = ({k: v for k, v in side.spec.behaviour().items() if k not in _CLASSIFIED} for side in (old, new))
    # Only the names: an address or header may hold a credential.
    if settings := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        yield change("system", "settings", ("neutral", f"its settings changed ({', '.join(settings)})"))
    if old.spec.deps == new.spec.deps and (files := changed_files(old, new, candidate.root)):
        yield change("system", "files", ("neutral", f"its inputs changed: {some(files)}"))


def system_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    seen = set()
    for label in filter(base.systems.__contains__, candidate.systems):
        for change in _edits(base, candidate, label):
            if change.message not in seen:
                seen.add(change.message)
                yield change
    for setting in ("evidence", "evidence_remote", "ledger_remote", "signing_key"):
        if getattr(base.config, setting) != getattr(candidate.config, setting):
            # Another ledger is another set of baselines.
            effect: Effect = "loosens" if setting == "ledger_remote" else "neutral"
            yield Change(
                kind="config",
                subject=setting,
                effect=effect,
                message=f"config: {setting} changed",
                owners=base.owners_of(),
            )

"""Edits to systems, models and storage."""

from collections.abc import Iterator

from evreg.describe import describe_edits, differing, some
from evreg.gating.edits.topic import Topic, loosens_if, tightens_if
from evreg.models.changes import Change
from evreg.models.paths import join, matcher
from evreg.models.project import Definitions, SystemInputs


def _deps_cover(old: tuple[str, ...] | None, new: tuple[str, ...] | None, root: str) -> bool:
    """Whether `new` takes in everything that `old` would, files yet to be written included."""
    includes = [pattern for pattern in new or () if not pattern.startswith("!")]
    if {*(new or ())} - {*includes} - {*(old or ())}:
        return False
    if not includes:
        return new != ()
    before = [pattern for pattern in old or () if not pattern.startswith("!")] or ["."]
    return old == () or all(pattern in includes or matcher(includes, root)(join(root, pattern)) for pattern in before)


def _measuring_changes(topic: Topic, old: SystemInputs, new: SystemInputs, candidate: Definitions) -> Iterator[Change]:
    """Edits to what counts as a change of the system, and to how its results are read."""
    was, now, change = old.spec, new.spec, topic.change
    dropped = sorted(path for path in old.files if path not in new.files and path in candidate.files)
    unmeasured = f"changes to {some(dropped)} would go unmeasured"
    if was.deps != now.deps:
        after, before = (
            "the whole repository" if deps is None else ", ".join(deps) or "nothing" for deps in (now.deps, was.deps)
        )
        words = f"deps is now {after}, was {before}" + (f"; {unmeasured}" if dropped else "")
        yield change("deps", tightens_if(not dropped and _deps_cover(was.deps, now.deps, candidate.root)), words)
    elif dropped and {*was.model.files} > {*now.model.files}:
        yield change("model files", "loosens", unmeasured)
    if undeclared := sorted({*was.env} - {*now.env}):
        yield change("env", "loosens", f"{some(undeclared)} no longer counts as an input")
    if declared := sorted({*now.env} - {*was.env}):
        yield change("env", "tightens", f"{some(declared)} now counts as an input")
    if was.deterministic != now.deterministic:
        words = "it is now deterministic" if now.deterministic else "its changes may now be put down to noise"
        yield change("deterministic", tightens_if(now.deterministic), words)
    if now.replay and not was.replay:
        yield change("kind", "loosens", "it now replays recorded outputs instead of being called")
    if was.price != now.price and was.model.id == now.model.id:
        dearer = was.price and now.price and now.price.input >= was.price.input and now.price.output >= was.price.output
        yield change("price", loosens_if(not dearer), "the same model is priced differently, which moves cost_per_task")


def _changed_files(old: SystemInputs, new: SystemInputs, root: str) -> list[str]:
    """The system's own changed files; other suites' definitions are inputs only by default."""
    is_definition = matcher(["suites/"], root)
    named = {join(root, path) for path in (new.spec.replay or "", *new.spec.model.files)}
    return [path for path in differing(old.files, new.files) if path in named or not is_definition(path)]


def _edits(base: Definitions, candidate: Definitions, label: str) -> Iterator[Change]:
    old, new = base.systems[label], candidate.systems[label]
    topic = Topic("system", new.name, f"system {new.name}", base.owners_of(candidate.suites[label].name))
    if old.name != new.name:
        # A system that is still there, and no longer measured, could be broken unseen.
        effect = loosens_if(old.name in candidate.config.systems)
        yield topic.change(label, effect, f"it now answers {label}, in place of {old.name}")
    yield from _measuring_changes(topic, old, new, candidate)
    if old.model_hash != new.model_hash:
        was, now = old.spec.model, new.spec.model
        words = "the model's parameters, prompt or files changed"
        words = words if was.id == now.id else f"the model is now {now.id}, was {was.id}"
        details = describe_edits(*(model.model_dump(mode="json", exclude={"id"}) for model in (was, now)))
        yield topic.change("model", "neutral", words, kind="model", details=details)
    settings, files = differing(old.spec.behaviour(), new.spec.behaviour()), _changed_files(old, new, candidate.root)
    # Only the names: an address or header may hold a credential.
    if others := [name for name in settings if name not in ("model", "deps", "env")]:
        yield topic.change("settings", "neutral", f"its settings changed ({', '.join(others)})")
    if files and old.spec.deps == new.spec.deps:
        yield topic.change("files", "neutral", f"its inputs changed: {some(files)}")
    before, after = base.suites[label].cases, candidate.suites[label].cases
    rekeyed = (name for name, case in after.items() if name in before and case.key_hash != before[name].key_hash)
    if (settings or files) and before is not after and (names := sorted(rekeyed)):
        words = (
            f"this change edits both the system and the expected answers of {some(names)}; "
            "check that the answers were not fitted to the new outputs"
        )
        yield Topic("system_and_answers", label, label, suite=label).change("", "neutral", words, flagged=True)


def system_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    """A system that answers several suites is told of once."""
    kept = filter(base.systems.__contains__, candidate.systems)
    yield from {change.message: change for label in kept for change in _edits(base, candidate, label)}.values()
    config = Topic("config", "", "config", base.owners_of())
    for setting in ("evidence", "evidence_remote", "ledger_remote", "signing_key"):
        if getattr(base.config, setting) != getattr(candidate.config, setting):
            # Another ledger is another set of baselines.
            yield config.change(setting, loosens_if(setting == "ledger_remote"), f"{setting} changed")

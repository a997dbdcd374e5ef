"""`evreg import`: record another tool's results as a run."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import differing, some
from evreg.errors import UsageError
from evreg.features.imports.conversion import Converted, ImportOptions, Scale, convert
from evreg.features.imports.exports import Export
from evreg.features.imports.formats import is_tool_output, read_exports, suite_names
from evreg.features.imports.grader_files import GraderFiles
from evreg.hashing import canonical, digest, digest_settings, short
from evreg.models.outcomes import Sample, one_line, sample_of
from evreg.models.records import Imported, ModelIdentity, Run, history_key
from evreg.models.summaries import RunList, RunSummary
from evreg.project.project import CONFIG, Project
from evreg.render.runs import render_recorded
from evreg.workflows.recording import record_run
from evreg.workflows.session import Session, environment_label

_FILES = "Results from promptfoo, Inspect, lm-eval, DeepEval or pydantic-evals, or a JSONL of scores."
_SUITE_NAME = re.compile(r"\w[\w.-]*")
_NUMBER = r"-?\d{1,15}(?:\.\d+)?"
_AGREEMENT = 1e-6
_NEWEST_RUNS = 200


@dataclass(frozen=True)
class _Target:
    """The commit that results are recorded for. `uncommitted` says why they are only a draft."""

    project: Project
    purpose: str = "measure"
    uncommitted: str = ""


def _scale(written: str) -> tuple[str, Scale]:
    match = re.fullmatch(rf"(.+)=({_NUMBER}):({_NUMBER})", written)
    if not match or float(match[2]) == float(match[3]):
        raise UsageError(f"cannot read --scale {written}", fix="Give the worst and best score, like --scale stars=1:5")
    return match[1], (float(match[2]), float(match[3]))


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refuse_stale(session: Session, splits: Sequence[Converted], target: _Target) -> None:
    """A runner that crashes leaves its last file behind, whose scores say nothing about these inputs."""
    ledger, suffixes = session.ledger, tuple(history_key("", session.root, split.suite.label) for split in splits)
    # The index has every complete run of these suites. The newest runs add drafts, and suites under other names.
    entries = [entry for entry in ledger.index("history") if entry.key.endswith(suffixes)]
    entries += islice(ledger.newest_first("run"), _NEWEST_RUNS)
    earlier: dict[str, list[Run]] = {}
    for stored in ledger.load(Run, sorted({entry.id: entry for entry in entries}.values())):
        if stored.record.imported:
            earlier.setdefault(stored.record.imported.source_hash, []).append(stored.record)
    for export in (split.export for split in splits):
        runs = earlier.get(_file_hash(export.files[0]))
        if runs and all(run.source_hash != target.project.default_source_hash for run in runs):
            raise UsageError(
                f"this very file was already recorded for other inputs, at commit {short(runs[0].commit)}",
                where=str(export.files[0]),
                fix="Check that your runner succeeded and wrote it again. "
                "If it did, and its results are the same byte for byte, add --same-results.",
            )


def _refuse_other_commit(session: Session, export: Export, commit: str) -> None:
    """Tools write an abbreviated id, or whatever `git describe` says."""
    named = export.commit
    if not named or (len(named) >= 4 and commit.startswith(named.lower())):
        return
    if not re.fullmatch(r"\w[\w./+-]*", named, re.ASCII) or session.git.commit(named) != commit:
        raise UsageError(
            f"these results were made at commit {named}, not at {short(commit)}",
            where=str(export.files[0]),
            fix=f"Run the evaluation again here, or check out {named} and import them there.",
        )


def _head(session: Session, exports: Sequence[Export]) -> _Target:
    """Results are no inputs: neither these, nor the same in another format, nor others that lie about."""
    ours = {path.resolve() for export in exports for path in export.files}
    twins = {path.with_suffix(suffix) for path in ours for suffix in (".html", ".xml", ".junit.xml")}
    everything = session.snapshot()
    head = session.project_at(everything.commit)
    paths = {session.top / path for path in everything.dirty - head.tree.files.keys()}
    for path in ours | {path for path in paths if path in twins or is_tool_output(path)}:
        session.written.remember(path)
    live = Project(session.snapshot(), session.root)
    edited = differing(live.default_inputs, head.default_inputs)
    if changed := [path for path in edited if not session.written.is_ours(session.top / path)]:
        return _Target(live, uncommitted=f"uncommitted changes in {some(changed)}")
    # The tool counts any untracked file as a change. If none is left to explain its word, an edit has been undone.
    if any(export.made_dirty for export in exports):
        status = session.git.fields("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
        if {session.top / entry[3:] for entry in status} <= ours:
            return _Target(live, uncommitted="the results were made with uncommitted changes, which are now gone")
    return _Target(head)


def _differences(converted: Converted, run: Run) -> Iterator[str]:
    """Where the tool printed another figure, say so and why."""
    export = converted.export
    if len(converted.exported) < len(export.cases):
        return  # the tool's figures cover both splits
    for theirs, ours in converted.metrics.items():
        reported, metric = export.scorers[theirs].reported, run.metrics.get(ours)
        if reported is None or metric is None or metric.value is None or converted.scales[theirs] != (0, 1):
            continue
        if abs(reported - metric.value) > _AGREEMENT:
            why = "the cases' scores say otherwise"
            if metric.errors:
                why = "it leaves errors out, and evreg counts them as 0"
            yield f"{export.tool} reports {ours} as {reported:.1%}, not {metric.value:.1%}: {why}"


def _record(session: Session, converted: Converted, target: _Target, key: Path | None, **fields: Any) -> RunSummary:
    export, project, suite = converted.export, target.project, converted.suite
    redactor = session.workspace.redactor
    results: dict[str, tuple[Sample, ...]] = {}

    def lines() -> Iterator[bytes]:
        # Secrets are masked before a message is cut short, which could leave a part of one.
        for row in converted.evidence(lambda message: one_line(redactor.text(message))):
            results[row["id"]] = (*results.get(row["id"], ()), sample_of(row))
            if redactor.found_in(line := canonical(row)):
                line = canonical(redactor.value(row) | {"id": row["id"]})
            yield line + b"\n"

    evidence = session.evidence.write(lines())
    hashes = dict(zip(("source_hash", "samples_hash"), map(_file_hash, export.files), strict=False))
    model_hash = digest_settings([export.model, export.params])
    outputs = (answer.output or {} for case in converted.exported.values() for answer in case.answers)
    stored = record_run(
        session,
        suite,
        results,
        {path: redactor.text(text) for path, text in project.policy_texts.items()},
        key,
        purpose=target.purpose,
        status="partial" if export.incomplete else "draft" if target.uncommitted else "complete",
        status_reason=export.incomplete or target.uncommitted,
        imported=Imported(tool=export.tool, tool_version=export.tool_version, **hashes),
        commit=project.tree.commit,
        tree=project.tree.tree_id,
        source_hash=project.default_source_hash,
        inputs_hash=digest([project.default_source_hash, suite.hash, model_hash]),
        model_hash=model_hash,
        model=ModelIdentity(id=redactor.text(export.model), params=redactor.value(export.params)),
        system_kind="imported",
        served_models=sorted({output["model"] for output in outputs if "model" in output}),
        served_judges={
            ours: sorted(served)
            for theirs, ours in converted.metrics.items()
            if (served := export.scorers[theirs].served_by)
        },
        duration_s=export.duration_s,
        judge_cost=export.judge_cost,
        evidence=evidence,
        **fields,
    )
    setup = [] if session.workspace.initialised else [f"to gate it, commit a {CONFIG} first and import again"]
    return RunSummary.of(stored, notes=[*converted.notes, *_differences(converted, stored.record), *setup])


@command(SUITES, render_recorded)
def import_command(
    files: Annotated[Sequence[Path], o.argument(_FILES, metavar="FILE...")],
    suite: Annotated[str, o.option("NAME", "The suite to record them as.")],
    provider: Annotated[str | None, o.option("NAME", "Only this provider or model.")] = None,
    prompt: Annotated[str | None, o.option("NUMBER", "Only this promptfoo prompt; or its label.")] = None,
    task: Annotated[str | None, o.option("NAME", "Only this task.")] = None,
    each: Annotated[bool, o.flag("Make a suite of each task, provider and prompt.")] = False,
    scale: Annotated[
        Sequence[str], o.option("METRIC=LOW:HIGH", "A metric's worst and best score; may be repeated.")
    ] = (),
    ignore: Annotated[Sequence[str], o.option("NAME", "Leave a metric or label out; may be repeated.")] = (),
    slices: Annotated[
        Sequence[str], o.option("FIELD", "Metadata to report and gate by; may be repeated.", "--slice")
    ] = (),
    rescores: Annotated[
        str | None, o.option("REV", "These are REV's answers, graded by the work tree's graders.")
    ] = None,
    same_results: Annotated[
        bool, o.flag("The runner did run again, and wrote a file that is already recorded.")
    ] = False,
    environment: o.Environment = None,
    key: o.Key = None,
    offline: o.Offline = False,
) -> RunList:
    """Record another tool's results as a run of HEAD. It needs no suite.yaml.

    Example: evreg import results.json --suite support
    """
    options = ImportOptions(dict(map(_scale, scale)), ignore, slices)
    session = Session(fetch=not offline)
    workspace = session.workspace
    _ = workspace.config, workspace.policies  # a mistake in them stops us before anything is recorded
    if not _SUITE_NAME.fullmatch(suite):
        raise UsageError(f"'{suite}' cannot name a suite", fix="Use letters, digits, '.', '_' and '-'.")
    wanted = {name: value for name, value in (("task", task), ("provider", provider), ("prompt", prompt)) if value}
    exports = read_exports(files, GraderFiles(workspace.tree), wanted)
    names = suite_names(exports, suite, each)
    if defined := set(names) & workspace.suite_paths.keys():
        what = f"the suite '{min(defined)}' has a suite.yaml, so only `evreg run` counts for it"
        raise UsageError(what, fix="Import under another name.")
    options.refuse_unknown(exports)
    target = _Target(session.project(rescores), "suite_from") if rescores else _head(session, exports)
    # Everything is checked before anything is recorded.
    for export in exports:
        _refuse_other_commit(session, export, target.project.tree.commit)
    splits = [split for export, name in zip(exports, names, strict=True) for split in convert(export, name, options)]
    if not same_results:
        _refuse_stale(session, splits, target)
    signer, label = session.signing_key(key), environment_label(environment)
    return RunList(runs=[_record(session, converted, target, signer, environment=label) for converted in splits])

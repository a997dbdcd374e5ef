"""Putting a log of live traffic to a suite's checks, in memory only."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from evreg.checks.base import Case as CheckedCase
from evreg.checks.base import Output, SlowCheck
from evreg.checks.judge.grader import Judge, shown_of_case
from evreg.checks.output import replies
from evreg.checks.safety.refusal import Refusal
from evreg.errors import DefinitionError, EvidenceMissing, UsageError, suggest
from evreg.features.drift.traffic_findings import NO_OUTPUTS, ScoredTraffic
from evreg.models.facts import Measured
from evreg.models.outcomes import CheckEvidence, Sample, Score, Unscored
from evreg.models.suite import Case, Suite
from evreg.project.columns import RULING_LABELS, STIMULUS
from evreg.project.documents import read_file
from evreg.project.instruments import LoadedCheck
from evreg.project.logs import LogRecord, read_log
from evreg.project.suites import LoadedSuite, seen_by_checks
from evreg.runner.checkouts import checkout_of
from evreg.runner.pool import Pool
from evreg.runner.scoring import score
from evreg.systems.base import CallFailed
from evreg.systems.dialogue import Message, text_of
from evreg.systems.outputs import to_output
from evreg.systems.run_context import RunContext
from evreg.systems.secrets import Redactor
from evreg.workflows.sides import Side

NEEDS_KEY = "it needs an answer key"
SEES_KEY = "its judge was shown each case's `expected`; --check vouches that it can do without"
_PROBES = 100


def _is_readable(name: str, value: Any) -> bool:
    with suppress(CallFailed):
        return bool(to_output({"text": "", name: value}))
    return False


def _output(record: LogRecord) -> dict[str, Any] | None:
    """None for a request that failed. A log's `cost` or `usage` may be in any form, and few checks read them."""
    if record.fields.get("error"):
        return None
    output = {name: value for name, value in record.fields.items() if _is_readable(name, value)}
    output["text"] = record.answer()
    if not replies(record.chat):
        return output
    if output.get("turns") is record.chat:
        del output["turns"]
    if "messages" not in output:
        output.setdefault("trace", None)  # a request's messages are no record of the calls that answered it
    return output | {"messages": _transcript(record)}


def _transcript(record: LogRecord) -> list[Message]:
    """A log may keep the last question and its answer apart from the messages before them."""
    messages, asked = list(record.chat), record.fields.get("input")
    if replies(messages[-1:]) == [text := record.fields["text"]]:
        return messages
    if isinstance(asked, str) and asked not in map(text_of, messages):
        messages.append({"role": "user", "content": asked})
    return [*messages, {"role": "assistant", "content": text}]


def _as_played(stimulus: dict[str, Any], output: Mapping[str, Any] | None) -> dict[str, Any]:
    """Earlier replies in a log are the system's own, where those in a case's `input` are put in its mouth."""
    turns = Output(output).turns if output else []
    if not any(turn["text"] for turn in turns[:-1]) or not all("input" in turn for turn in turns):
        return stimulus
    rest = {name: value for name, value in stimulus.items() if name != "input"}
    return rest | {"turns": [turn["input"] for turn in turns]}


def _reads_key(loaded: LoadedCheck, scored: Sequence[Case]) -> bool:
    """As far as its settings tell. `scored` are the suite's cases that it applies to."""
    check = loaded.check
    if isinstance(check, Refusal):
        # Whether a request deserves a refusal is a key, even where the suite leaves it unsaid.
        return check.value is None or (check.value and not check.where) or not check.applies(CheckedCase())
    with suppress(DefinitionError):
        return not all(check.applies(CheckedCase(case.stimulus, id=case.id)) for case in scored)
    return True


def _always_shown(loaded: LoadedCheck, scored: Sequence[Case]) -> set[str]:
    """The stimulus that a judge was shown for every case. Without it, it would still give a verdict."""
    uses = loaded.check.grader.prompt.uses if isinstance(loaded.check, Judge) else ()
    return {
        name
        for name, fields in (("input", {"input", "turns"}), ("context", {"context", "context_ref"}))
        if name in uses and all(fields & case.stimulus.keys() for case in scored)
    }


def _scored_by(check: str, suite: Suite) -> list[Case]:
    return [case for case in suite.cases.values() if check in case.metrics]


def _applies(loaded: LoadedCheck, case: Case) -> bool:
    with suppress(DefinitionError):
        return case.matches(loaded.check.where) and loaded.check.covers(seen_by_checks(case))
    return False


def _sample(case: Case, graded: Mapping[str, CheckEvidence] | None) -> Sample:
    """A check that applies to a record, and could not be put to it, is an error."""
    errors: dict[str, Score] = dict.fromkeys(case.metrics, Unscored.ERROR)
    if graded is None:
        return Sample(errors, "reported")
    return Sample(errors | {check: outcome["score"] for check, outcome in graded.items()})


@dataclass
class TrafficScorer:
    side: Side
    log: Path
    fields: Mapping[str, str]
    only: Collection[str]
    budget: float | None
    records: int = 0

    def __post_init__(self) -> None:
        if self.side.project is None:
            raise UsageError("the commit of this run no longer exists", fix="Name a revision, such as main.")
        self.project, self._pool = self.side.project, Pool(self.budget)
        self._fill_context = self.project.context_filler()
        self.data = read_file(self.side.session.cwd / self.log, self.log)

    def require_one_system(self, names: Sequence[str]) -> None:
        suites = [loaded for name in names if (loaded := self.project.suite(name))]
        if len({loaded.system for loaded in suites}) > 1:
            raise UsageError("these suites measure different systems", fix=f"Add --suite. {suggest('', names)}")
        known = {check for loaded in suites for check in loaded.shared_checks}
        for check in sorted({*self.only} - known):
            raise UsageError(f"there is no check '{check}'", fix=suggest(check, known))

    def _with_context(self, stimulus: Mapping[str, Any]) -> dict[str, Any]:
        with suppress(DefinitionError):
            return self._fill_context(stimulus)
        return dict(stimulus)

    async def _depends_on_key(self, loaded: LoadedCheck, baseline: Measured, run_context: RunContext) -> bool:
        """Code may read any field, so grade stored outputs with their own key, another's and none."""
        keyed = {name: case for name, case in baseline.suite.cases.items() if case.key and loaded.name in case.metrics}
        stored = self.side.session.evidence.rows(baseline.stored) if keyed else iter(())
        rows = list(islice((row for row in stored if row["id"] in keyed and row["output"]), _PROBES))
        for place, row in enumerate(rows):
            case, output = keyed[row["id"]], row["output"] | {"latency_ms": row["latency_ms"]}
            asked, scores = {"id": case.id, **self._with_context(case.stimulus)}, set()
            for key in (case.key, keyed[rows[place - 1]["id"]].key, {}):
                scores.add((await score([loaded], {**asked, **key}, output, run_context, {}))[loaded.name]["score"])
            if len(scores) > 1:
                return True
        return False

    async def _unfit(self, loaded: LoadedCheck, suite: Suite, baseline: Measured, run_context: RunContext) -> str:
        """Why traffic cannot be put to a check, if it cannot. Choosing a check vouches for what is only in doubt."""
        check, scored, vouched = loaded.check, _scored_by(loaded.name, suite), loaded.name in self.only
        if self.only and not vouched:
            return "not chosen"
        if _reads_key(loaded, scored):
            return NEEDS_KEY
        if isinstance(check, Judge) and "expected" in check.grader.prompt.uses and not vouched:
            if any("expected" in case.key for case in scored):
                return SEES_KEY
        if isinstance(check, SlowCheck):
            await check.start(run_context)
            if check.costly:
                return ""
        try:
            return NEEDS_KEY if await self._depends_on_key(loaded, baseline, run_context) else ""
        except EvidenceMissing:
            return NO_OUTPUTS if isinstance(check, SlowCheck) and not vouched else ""

    async def _score(self, suite: LoadedSuite, baseline: Measured, run_context: RunContext) -> ScoredTraffic:
        written = self.project.written_suite(suite.suite.name)
        records = read_log(self.data, str(self.log), written.fields, self.fields)
        outputs = {str(record.line): _output(record) for record in records}
        self.records = len(records)
        unfit = dict.fromkeys(suite.suite.instruments.keys() - suite.shared_checks.keys(), NEEDS_KEY)
        for name, loaded in suite.shared_checks.items():
            if why := await self._unfit(loaded, suite.suite, baseline, run_context):
                unfit[name] = why
        usable = {name: loaded for name, loaded in suite.shared_checks.items() if name not in unfit}
        # A log comes from outside, so it may name only the files that the suite's own cases do.
        cases, files = {}, {case.stimulus.get("context_ref") for case in suite.suite.cases.values()}
        for record in records:
            stimulus = {name: record.fields[name] for name in (*STIMULUS, *written.vars) if name in record.fields}
            if isinstance(reference := stimulus.get("context_ref"), str) and reference in files:
                stimulus = self._with_context(stimulus)
            stimulus = _as_played(stimulus, outputs[str(record.line)])
            labels = {name: value for name, value in record.fields.items() if name not in RULING_LABELS}
            case = Case(str(record.line), "", "", labels, (), stimulus)
            cases[case.id] = replace(case, metrics=tuple(name for name in usable if _applies(usable[name], case)))
        needs = {name: _always_shown(loaded, _scored_by(name, suite.suite)) for name, loaded in usable.items()}
        graded = {}

        async def grade(case: Case) -> None:
            if output := outputs[case.id]:
                checks = [usable[name] for name in case.metrics if needs[name] <= shown_of_case(case.stimulus).keys()]
                graded[case.id] = await score(checks, seen_by_checks(case), output, run_context, {})

        await self._pool.each(cases.values(), grade)
        judges: dict[str, set[str]] = {}
        for name, outcome in (item for checks in graded.values() for item in checks.items()):
            if served := outcome.get("details", {}).get("model"):
                judges.setdefault(name, set()).add(served)
        return ScoredTraffic(
            replace(suite.suite, cases=cases, instruments={name: check.instrument for name, check in usable.items()}),
            {name: (_sample(case, graded.get(name)),) for name, case in cases.items()},
            served_models={output["model"] for output in outputs.values() if output and output.get("model")},
            served_judges=judges,
            not_scored=unfit,
        )

    def score(self, baseline: Measured) -> ScoredTraffic:
        suite = self.project.suite(baseline.run.suite)
        if suite is None:
            why = dict.fromkeys(baseline.suite.instruments, "the suite was imported, so evreg does not have its checks")
            return ScoredTraffic(replace(baseline.suite, cases={}, instruments={}), {}, (), {}, why)
        redactor = Redactor(self.project.config.judges.values(), os.environ)

        async def scored() -> ScoredTraffic:
            # No cache: a judge's cached verdict may quote the traffic.
            async with self._pool.context(checkout, redactor) as run_context:
                return await self._score(suite, baseline, run_context)

        with checkout_of(self.project, self.side.session.top) as checkout:
            return self._pool.run(scored())

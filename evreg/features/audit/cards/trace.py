"""`evreg trace`: follow a card's numbers, or one citation, back to the case results."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from heapq import nsmallest
from typing import Annotated, Any

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import answering_model
from evreg.errors import DamagedRecord, EvidenceMissing, EvregError, UsageError
from evreg.features.audit.cards import citations
from evreg.features.audit.cards.citations import Citation, Stated, Uncited
from evreg.features.audit.cards.figures import Figure, Figures, judges_behind, why_not_citable
from evreg.features.audit.cards.sources import run_by_id, what_was_lost
from evreg.features.audit.cards.view import JudgeTrail, OtherRun, Trace, TracedClaim, TracedRun, trace_view
from evreg.features.audit.cards.wording import mismatches, unsupported_numbers
from evreg.features.audit.inspection import check_evidence, metric_mismatches
from evreg.gating import selection
from evreg.gating.judges import agreement
from evreg.hashing import short
from evreg.ledger.contents import read_measured
from evreg.models.metrics import AMOUNTS, EPSILON, higher_is_better
from evreg.models.records import Run, Stored
from evreg.models.suite import describe_where
from evreg.stats.summary import value_of
from evreg.workflows.origin import commit_note, has_inputs
from evreg.workflows.session import Session
from evreg.workflows.trail import Trails, calibrations_of, purge_note, runs_of_same_inputs

_WORST_CASES = 20
_RERUNS_SLICED = 10  # a slice's value in another run takes reading that run's results


def _located(error: EvregError) -> str:
    return f"{error.where}: {error.what}" if error.where else error.what


class CheckedRun:
    """A cited run, whose records were read and checked against each other."""

    def __init__(self, trails: Trails, stored: Stored[Run]) -> None:
        run, self.session, self.stored = stored.record, trails.session, stored
        self.figures = Figures(read_measured(self.session.ledger, stored), calibrations_of(self.session, run))
        self.trail = trails.of(stored)
        self.problems = [*why_not_citable(run), *metric_mismatches(self.figures.measured)]
        same_inputs = runs_of_same_inputs(self.session, run)
        self.reruns = {item.id: item for item in same_inputs if item.id != stored.id}
        self._rerun_figures = cache(lambda name: Figures(read_measured(self.session.ledger, self.reruns[name])))
        self.notes = [
            f"this is not the first run of these inputs; {short(chain.first.id)} came before it"
            for chain in selection.chains(same_inputs)[:1]
            if stored.id not in (link.id for link in chain.links)
        ]

    def _evidence(self) -> tuple[str, str]:
        """What became of the outputs. They are fetched and compared with the scores, unless they are held out."""
        if purged := purge_note(self.session, self.stored):
            return "purged", f"{purged}; the scores remain"
        if not self.stored.record.evidence:
            return "none", "none was recorded"
        if self.stored.record.holdout:
            return "held_out", "not read, because its cases are held out"
        try:
            check_evidence(self.figures.measured.results, self.session.evidence.rows(self.stored))
        except EvidenceMissing as error:
            return "unavailable", f"{error.what}; the scores do not depend on it"
        except DamagedRecord as error:
            return "damaged", _located(error)
        return "checked", "at hand, and it matches its hashes and the scores"

    def traced(self) -> TracedRun:
        """With what only a person tracing wants, which may take a download or a search of the history."""
        evidence, note = self._evidence()
        origin, current = commit_note(self.session, self.stored), has_inputs(self.session, "HEAD", self.stored.record)
        found = dict(self.trail, commit_note=origin, current=current, evidence=evidence, evidence_note=note)
        return TracedRun.model_validate(found)

    def _value_in(self, rerun: Stored[Run], citation: Citation) -> float | None:
        if not citation.where:
            return metric.value if (metric := rerun.record.metrics.get(citation.metric)) else None
        figures = self._rerun_figures(rerun.id)
        with suppress(UsageError):
            return value_of(citation.metric, figures.cells(citation.metric, citation.where).values())
        return None

    def _is_comparable(self, rerun: Run, metric: str) -> bool:
        """Most noise samples ask only the cases that vary, so their score would seem to contradict the card."""
        ours, theirs = (run.metrics.get(metric) for run in (self.stored.record, rerun))
        return rerun.purpose != "sample" or bool(ours and theirs and ours.n == theirs.n)

    def other_runs(self, citation: Citation) -> Iterator[OtherRun]:
        alike = [rerun for rerun in self.reruns.values() if self._is_comparable(rerun.record, citation.metric)]
        for rerun in alike[: _RERUNS_SLICED if citation.where else None]:
            run, value = rerun.record, self._value_in(rerun, citation)
            yield OtherRun.model_validate(dict(run, id=rerun.id, error_rate=run.ruled_error_rate, value=value))

    def judges(self, figure: Figure) -> Iterator[JudgeTrail]:
        newest = {item.record.instrument: item.id for item in self.figures.calibrations}
        for check, judge in judges_behind(figure.run, figure.citation.metric).items():
            cited, latest = figure.judges[check], newest.get(judge.hash)
            found = {
                "model": answering_model(judge.model, figure.run.served_judges.get(check, ())),
                "calibration": cited.id if cited else None,
                "agreement": agreement(cited.record if cited else None),
                "newer_calibration": None if cited and cited.id == latest else latest,
            }
            yield JudgeTrail.model_validate(dict(judge, check=check, instrument=judge.hash, **found))


def _worst_cases(figure: Figure, most: int | None) -> dict[str, object]:
    metric, values = figure.citation.metric, {case: cell.value for case, cell in figure.cells.items()}
    best, sign = (1, 1) if higher_is_better(metric) else (0, -1)
    worst = nsmallest(most or len(values), values, key=lambda case: (sign * (values[case] or 0), case))
    imperfect = 0 if metric in AMOUNTS else sum(abs((value or 0) - best) > EPSILON for value in values.values())
    return {"short_of_best": imperfect, "cases": {case: values[case] for case in worst}}


class Tracer:
    """Traces claims, reading each run once. If it `only_checks`, it reads no evidence, and lists no case or rerun."""

    def __init__(self, session: Session, most_cases: int | None = None, *, only_checks: bool = False) -> None:
        self.session, self._trails = session, cache(lambda root: Trails(session.around(root)))
        self.most_cases, self.only_checks = most_cases, only_checks
        self.runs: dict[str, CheckedRun] = {}  # by id
        self._uncited: list[Uncited] = []
        self._find = cache(partial(run_by_id, session))

    def _findings(self, stated: Stated, citation: Citation, checked: CheckedRun) -> dict[str, object]:
        figure = checked.figures.of(citation)
        problems = [*checked.problems, *mismatches(stated, figure)]
        found = dict(figure.metric, problems=problems)
        if self.only_checks:
            return found
        if stated.line and not problems:
            extra = unsupported_numbers(stated, figure)
            self._uncited += (Uncited(line=stated.line, number=item, context=f"before {citation}") for item in extra)
        bare = stated.line and stated.form == "prose" and not stated.parts["numbers"]
        notes = ["no number stands before this citation, so only the run was checked"] if bare else []
        found |= {"judges": list(checked.judges(figure)), "other_runs": list(checked.other_runs(citation))}
        return found | _worst_cases(figure, self.most_cases) | {"notes": [*notes, *checked.notes]}

    def _claim(self, stated: Stated) -> dict[str, Any]:
        """Whatever goes wrong on the way is this claim's problem, and keeps what was learnt before it."""
        known: dict[str, Any] = {"citation": stated.citation, "line": stated.line}
        try:
            citation = Citation.parse(stated.citation)
            known |= {"metric": citation.metric, "slice": describe_where(citation.where)}
            stored = self._find(citation.run)
            known |= stored.record.model_dump(include={"commit", "suite_hash", "model_hash"})
            known |= {"run": stored.id, "suite": stored.record.label}
            if stored.id not in self.runs:
                self.runs[stored.id] = CheckedRun(self._trails(stored.record.root), stored)
            known |= self._findings(stated, citation, self.runs[stored.id])
        except (UsageError, DamagedRecord) as error:
            known["problems"] = [_located(error)]
        return known

    def _source_problems(self, text: str) -> Iterator[str]:
        body, sources = citations.split_sources(text)
        if sources is None and citations.SOURCES_MARK in text:
            yield "its list of sources cannot be read"
        for source in sources.runs if sources else ():
            try:
                self._find(Citation.parse(f"{source.run}/any").run)
            except (UsageError, DamagedRecord) as error:
                yield f"its source for {source.suite}: {error.what}"
            yield from (f"its note of override {name} was removed" for name in source.overrides if name not in body)
        if sources and sources.ledger and (lost := what_was_lost(self.session, sources.ledger)):
            yield lost

    def claims(self, subject: str, stated: Sequence[Stated], problems: Sequence[str] = ()) -> Trace:
        claims = list(map(self._claim, stated))
        runs = [] if self.only_checks else [checked.traced() for checked in self.runs.values()]
        damage = {run.id: [run.evidence_note] for run in runs if run.evidence == "damaged"}
        for claim in claims:
            claim["problems"] += damage.get(claim.get("run", ""), [])
        return Trace(
            subject=subject,
            verified=not problems and not any(claim["problems"] for claim in claims),
            claims=[TracedClaim(**claim, verified=not claim["problems"]) for claim in claims],
            runs=runs,
            problems=list(problems),
            uncited=sorted(self._uncited, key=lambda item: item.line),
        )

    def card(self, subject: str, text: str) -> Trace:
        card = citations.read_card(text)
        self._uncited += card.uncited
        problems = list(self._source_problems(text)) if card.stated else ["it cites no run, so nothing is proved"]
        return self.claims(subject, card.stated, problems)


@command(SHARING, trace_view)
def trace(
    target: Annotated[
        str, o.argument("A rendered card, or a citation such as evreg:3f9a1c2b/correct.", metavar="FILE_OR_CITATION")
    ],
    everything: Annotated[bool, o.flag("Also print every case, rubric, prompt and policy.", "--all")] = False,
    offline: o.Offline = False,
) -> Trace:
    """Prove where a card's numbers came from, by working them out again. Exits 1 on any mismatch.

    Example: evreg trace reports/model-card.md
    """
    session, name = Session(fetch=not offline), target.removesuffix(citations.TEMPLATE_SUFFIX)
    if "evreg:" in target and not target.startswith("evreg:"):
        return Tracer(session).card("the text", target)  # a line pasted from a card
    if "evreg:" not in target and (path := session.cwd / name).is_file():
        return Tracer(session, None if everything else _WORST_CASES).card(name, citations.read_text(path, name))
    if re.match("evreg:|[0-9a-f]{6,64}/", target):
        return Tracer(session).claims(target, [Stated(str(Citation.parse(target)))])
    fix = "Name a rendered card, or a citation such as evreg:3f9a1c2b4d5e/correct."
    if target != name and (session.cwd / target).is_file():
        fix = f"Render it first: evreg card {target}"
    raise UsageError(f"there is no file '{name}'", fix=fix)

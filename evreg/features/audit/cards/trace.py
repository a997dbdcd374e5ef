"""Follow a card's numbers, or one citation, back to the case results."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from evreg.errors import DamagedRecord, EvidenceMissing, EvregError, UsageError
from evreg.features.audit.cards.card_text import SOURCES_MARK, TEMPLATE_SUFFIX, read_card, read_text, split_sources
from evreg.features.audit.cards.citations import Citation, Stated
from evreg.features.audit.cards.cited_runs import run_by_id
from evreg.features.audit.cards.figures import Figure, Figures, judges_behind, why_not_citable
from evreg.features.audit.cards.ledger_state import what_was_lost
from evreg.features.audit.cards.results import JudgeTrail, OtherRun, Trace, TracedClaim, TracedRun, Uncited
from evreg.features.audit.cards.wording import mismatches, unsupported_numbers
from evreg.features.audit.consistency import evidence_mismatch, metric_mismatches
from evreg.gating import selection
from evreg.gating.judges import agreement
from evreg.hashing import short
from evreg.ledger.contents import read_measured
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import AMOUNTS, EPSILON, higher_is_better
from evreg.models.records import Run, Stored
from evreg.models.suite import describe_where
from evreg.stats.summary import value_of
from evreg.workflows.origin import commit_note, has_inputs
from evreg.workflows.session import Session
from evreg.workflows.trail import Trails, calibrations_of, purge_note, runs_of_same_inputs

_WORST_CASES = 20
_RERUNS_SLICED = 10  # a slice's value in another run takes reading that run's results
_BARE_CITATION = re.compile(r"[0-9a-f]{6,64}/")


def _located(error: EvregError) -> str:
    return f"{error.where}: {error.what}" if error.where else error.what


class CheckedRun:
    """A cited run, whose records were read and checked against each other."""

    def __init__(self, trails: Trails, stored: Stored[Run]) -> None:
        session = trails.session
        run, self.session, self.stored = stored.record, session, stored
        self.figures = Figures(read_measured(session.ledger, stored), calibrations_of(session, run))
        self.trail = trails.of(stored)
        self.problems = [*filter(None, [why_not_citable(run)]), *metric_mismatches(self.figures.measured)]
        same_inputs = runs_of_same_inputs(session, run)
        self.reruns = [item for item in same_inputs if item.id != stored.id]
        self._rerun_figures: dict[str, Figures] = {}
        self.notes = [
            f"this is not the first run of these inputs; {short(chain.first.id)} came before it"
            for chain in selection.chains(same_inputs)[:1]
            if stored.id not in (link.id for link in chain.links)
        ]

    def _value_in(self, rerun: Stored[Run], citation: Citation) -> float | None:
        if not citation.where:
            return metric.value if (metric := rerun.record.metrics.get(citation.metric)) else None
        if rerun.id not in self._rerun_figures:
            self._rerun_figures[rerun.id] = Figures(read_measured(self.session.ledger, rerun))
        with suppress(UsageError):
            cells = self._rerun_figures[rerun.id].cells(citation.metric, citation.where)
            return value_of(citation.metric, cells.values())
        return None

    def other_runs(self, citation: Citation) -> Iterator[OtherRun]:
        for rerun in self.reruns[: _RERUNS_SLICED if citation.where else None]:
            run, value = rerun.record, self._value_in(rerun, citation)
            yield OtherRun.model_validate(dict(run, id=rerun.id, error_rate=run.ruled_error_rate, value=value))


def _judges(figure: Figure, calibrations: Sequence[Stored[Calibration]]) -> Iterator[JudgeTrail]:
    for check, judge in judges_behind(figure.run, figure.citation.metric).items():
        cited = figure.judges[check]
        newest = next((item.id for item in reversed(calibrations) if item.record.instrument == judge.hash), None)
        yield JudgeTrail(
            check=check,
            model=judge.model,
            instrument=judge.hash,
            rubric=judge.rubric,
            rubric_version=judge.rubric_version,
            rubric_hash=judge.rubric_hash,
            calibration=cited.id if cited else None,
            agreement=agreement(cited.record if cited else None),
            newer_calibration=None if cited and cited.id == newest else newest,
        )


class Tracer:
    """Traces claims, reading each run once. With `most_cases=0` it only checks them, and lists no case or rerun."""

    def __init__(self, session: Session, most_cases: int | None = _WORST_CASES) -> None:
        self.session, self.trails = session, Trails(session)
        self.most_cases = most_cases
        self.runs: dict[str, CheckedRun] = {}  # by id
        self.uncited: list[Uncited] = []
        self._find = cache(partial(run_by_id, session))

    def _findings(self, stated: Stated, citation: Citation, checked: CheckedRun) -> dict[str, object]:
        figure = checked.figures.of(citation)
        problems = [*checked.problems, *mismatches(stated, figure)]
        if stated.line and not problems:
            extra = unsupported_numbers(stated, figure)
            self.uncited += (Uncited(line=stated.line, number=item, context=f"before {citation}") for item in extra)
        best, sign = (1, 1) if higher_is_better(citation.metric) else (0, -1)
        ranked = sorted(figure.cases.items(), key=lambda item: (sign * (item[1] or 0), item[0]))
        imperfect = 0 if citation.metric in AMOUNTS else sum(abs((value or 0) - best) > EPSILON for _, value in ranked)
        bare = stated.line and stated.form == "prose" and not stated.parts["numbers"]
        notes = ["no number stands before this citation, so only the run was checked"] if bare else []
        return {
            "value": figure.metric.value,
            "n": figure.metric.n,
            "interval": figure.metric.interval,
            "verified": not problems,
            "problems": problems,
            "notes": [*notes, *checked.notes],
            "judges": list(_judges(figure, checked.figures.calibrations)),
            "other_runs": list(checked.other_runs(citation)) if self.most_cases != 0 else [],
            "short_of_best": imperfect,
            "cases": dict(ranked[: self.most_cases]),
        }

    def claim(self, stated: Stated) -> TracedClaim:
        """Whatever goes wrong on the way is this claim's problem, and keeps what was learnt before it."""
        known: dict[str, object] = {"citation": stated.citation, "line": stated.line}
        try:
            citation = Citation.parse(stated.citation)
            known |= {"metric": citation.metric, "slice": describe_where(citation.where)}
            stored = self._find(citation.run)
            known |= stored.record.model_dump(include={"commit", "suite_hash", "model_hash"})
            known |= {"run": stored.id, "suite": stored.record.label}
            if stored.id not in self.runs:
                self.runs[stored.id] = CheckedRun(self.trails, stored)
            known |= self._findings(stated, citation, self.runs[stored.id])
        except (UsageError, DamagedRecord) as error:
            known["problems"] = [_located(error)]
        return TracedClaim.model_validate(known)

    def _source_problems(self, text: str) -> Iterator[str]:
        body, sources = split_sources(text)
        if sources is None and SOURCES_MARK in text:
            yield "its list of sources cannot be read"
        for source in sources.runs if sources else ():
            try:
                self._find(Citation.parse(f"{source.run}/any").run)
            except (UsageError, DamagedRecord) as error:
                yield f"its source for {source.suite}: {error.what}"
            yield from (f"its note of override {name} was removed" for name in source.overrides if name not in body)
        if sources and sources.ledger and (lost := what_was_lost(self.session, sources.ledger)):
            yield lost

    def _trace(self, subject: str, stated: Sequence[Stated], problems: list[str]) -> Trace:
        claims = list(map(self.claim, stated))
        return Trace(
            subject=subject,
            verified=not problems and all(claim.verified for claim in claims),
            claims=claims,
            problems=problems,
            uncited=sorted(self.uncited, key=lambda item: item.line),
        )

    def card(self, subject: str, text: str) -> Trace:
        card = read_card(text)
        self.uncited += card.uncited
        problems = list(self._source_problems(text)) if card.stated else ["it cites no run, so nothing is proved"]
        return self._trace(subject, card.stated, problems)

    def citation(self, text: str) -> Trace:
        return self._trace(text, [Stated(str(Citation.parse(text)))], [])


def _evidence(session: Session, stored: Stored[Run], measured: Measured) -> tuple[str, str]:
    """What became of the outputs. They are fetched and compared with the scores, unless they are held out."""
    if purged := purge_note(session, stored):
        return "purged", f"{purged}; the scores remain"
    if not stored.record.evidence:
        return "none", "none was recorded"
    if stored.record.holdout:
        return "held_out", "not read, because its cases are held out"
    try:
        mismatch = evidence_mismatch(measured.results, session.evidence.rows(stored))
    except EvidenceMissing as error:
        return "unavailable", f"{error.what}; the scores do not depend on it"
    except DamagedRecord as error:
        mismatch = _located(error)
    return ("damaged", mismatch) if mismatch else ("checked", "at hand, and it matches its hashes and the scores")


def _with_runs(tracer: Tracer, traced: Trace) -> Trace:
    """Add what only a person tracing wants, and what may take a download or a search of the history."""
    session, runs, claims = tracer.session, [], traced.claims
    for identifier, checked in tracer.runs.items():
        stored = checked.stored
        evidence, note = _evidence(session, stored, checked.figures.measured)
        origin = {
            "commit_note": commit_note(session, stored),
            "current": has_inputs(session, "HEAD", stored.record),
        }
        runs.append(TracedRun.model_validate(dict(checked.trail, **origin, evidence=evidence, evidence_note=note)))
        if evidence == "damaged":
            claims = [
                claim.model_copy(update={"verified": False, "problems": [*claim.problems, note]})
                if claim.run == identifier
                else claim
                for claim in claims
            ]
    verified = traced.verified and all(claim.verified for claim in claims)
    return traced.model_copy(update={"runs": runs, "claims": claims, "verified": verified})


def trace(target: str, *, every_case: bool = False, offline: bool = False) -> Trace:
    """`target` is a card, its template, a citation, or a line pasted from a card."""
    session, name = Session(fetch=not offline), target.removesuffix(TEMPLATE_SUFFIX)
    if "evreg:" not in target and (path := session.cwd / name).is_file():
        tracer = Tracer(session, None if every_case else _WORST_CASES)
        return _with_runs(tracer, tracer.card(name, read_text(path, name)))
    if "evreg:" not in target and not _BARE_CITATION.match(target):
        fix = "Name a rendered card, or a citation such as evreg:3f9a1c2b4d5e/correct."
        if target != name and (session.cwd / target).is_file():
            fix = f"Render it first: evreg card {target}"
        raise UsageError(f"there is no file '{name}'", fix=fix)
    tracer = Tracer(session, None)
    pasted = "evreg:" in target and not target.startswith("evreg:")
    traced = tracer.card("the text", target) if pasted else tracer.citation(target)
    return _with_runs(tracer, traced)

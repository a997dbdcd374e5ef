"""Follow a card's numbers, or one citation, back to the case results."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evreg.errors import DamagedRecord, EvidenceMissing, EvregError, UsageError
from evreg.features.audit import consistency
from evreg.features.audit.cards.card_text import SOURCES_MARK, read_card, split_sources
from evreg.features.audit.cards.figures import figure_of, judges_behind, why_not_citable
from evreg.features.audit.cards.wording import mismatches, unsupported_numbers
from evreg.gating import selection
from evreg.gating.judges import agreement
from evreg.hashing import short
from evreg.models.claims import (
    Citation,
    Figure,
    JudgeTrail,
    OtherRun,
    RunTrail,
    Stated,
    Trace,
    TracedClaim,
    TracedRun,
    Uncited,
)
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import AMOUNTS, EPSILON, higher_is_better
from evreg.models.records import Run, Stored
from evreg.models.suite import describe_where
from evreg.project.documents import decode
from evreg.workflows.origin import commit_note, stands_for_head
from evreg.workflows.session import Folder, Session
from evreg.workflows.trail import from_ledger, purge_note, trail_of

MAX_CARD_BYTES = 5 * 2**20
TEMPLATE_SUFFIX = ".j2"
_WORST_CASES = 20
_BARE_CITATION = re.compile(r"[0-9a-f]{6,64}/")


def read_text(path: Path, shown: str) -> str:
    """A card or a template."""
    if path.stat().st_size > MAX_CARD_BYTES:
        raise UsageError(f"this is larger than {MAX_CARD_BYTES // 2**20} MiB", where=shown, fix="Name a model card.")
    return decode(path.read_bytes(), shown).replace("\r\n", "\n")


def _located(error: EvregError) -> str:
    return f"{error.where}: {error.what}" if error.where else error.what


@dataclass(frozen=True)
class Checked:
    """A run whose records were read, and checked against each other."""

    measured: Measured
    trail: RunTrail
    problems: list[str]
    calibrations: list[Stored[Calibration]]
    siblings: list[Stored[Run]]  # every record of the same inputs, itself included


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


def _notes(stated: Stated, checked: Checked) -> Iterator[str]:
    if stated.line and stated.form == "prose" and not stated.parts["numbers"]:
        yield "no number stands before this citation, so only the run was checked"
    chains = selection.chains(checked.siblings)
    if chains and checked.measured.id not in (link.id for link in chains[0].links):
        yield f"this is not the first run of these inputs; {short(chains[0].first.id)} came before it"


class Tracer:
    """Traces claims, reading each run once."""

    def __init__(self, session: Session, most_cases: int | None = _WORST_CASES) -> None:
        self.session = session
        self.most_cases = most_cases
        self.checked: dict[str, Checked] = {}
        self.uncited: list[Uncited] = []
        self._found: dict[str, Stored[Run]] = {}
        self._measured: dict[str, Measured] = {}

    def find(self, prefix: str) -> Stored[Run]:
        if prefix not in self._found:
            if not (filed := self.session.ledger.by_prefix(Run, prefix)):
                self.session.refuse_if_never_fetched(f"run {prefix}")
                raise UsageError(f"the ledger has no run {prefix}; the citation was edited, or the run never pushed")
            self._found[prefix] = filed
        return self._found[prefix]

    def _measure(self, filed: Stored[Run]) -> Measured:
        if filed.id not in self._measured:
            self._measured[filed.id] = from_ledger(self.session, filed)
        return self._measured[filed.id]

    def _check(self, filed: Stored[Run]) -> Checked:
        if filed.id not in self.checked:
            run, ledger, measured = filed.record, self.session.ledger, self._measure(filed)
            judges = [("instrument", item.judge.hash) for item in run.instruments.values() if item.judge]
            same = (run.root, run.label, run.inputs_hash)
            self.checked[filed.id] = Checked(
                measured=measured,
                trail=trail_of(self.session, filed),
                problems=[
                    *filter(None, [why_not_citable(run)]),
                    *consistency.mismatches(run, measured.suite, measured.results),
                ],
                calibrations=ledger.find(Calibration, *judges),
                siblings=[
                    item
                    for item in ledger.find(Run, ("inputs", run.source_hash))
                    if (item.record.root, item.record.label, item.record.inputs_hash) == same
                    and item.record.status == "complete"
                ],
            )
        return self.checked[filed.id]

    def _other(self, filed: Stored[Run], citation: Citation) -> OtherRun:
        run = filed.record
        metric = run.metrics.get(citation.metric)
        if metric and citation.where:
            try:
                metric = figure_of(self._measure(filed), Citation(filed.id, citation.metric, citation.where), []).metric
            except UsageError:
                metric = None
        value = metric.value if metric else None
        return OtherRun(id=filed.id, purpose=run.purpose, environment=run.environment, created=run.created, value=value)

    def _findings(self, stated: Stated, citation: Citation, checked: Checked) -> dict[str, object]:
        figure = figure_of(checked.measured, citation, checked.calibrations)
        problems = [*checked.problems, *mismatches(stated, figure)]
        if stated.line and not problems:
            extra = unsupported_numbers(stated, figure)
            self.uncited += (Uncited(line=stated.line, number=item, context=f"before {citation}") for item in extra)
        best, sign = (1, 1) if higher_is_better(citation.metric) else (0, -1)
        ranked = sorted(figure.cases.items(), key=lambda item: (sign * (item[1] or 0), item[0]))
        imperfect = 0 if citation.metric in AMOUNTS else sum(abs((value or 0) - best) > EPSILON for _, value in ranked)
        return {
            "value": figure.metric.value,
            "n": figure.metric.n,
            "interval": figure.metric.interval,
            "verified": not problems,
            "problems": problems,
            "notes": list(_notes(stated, checked)),
            "judges": list(_judges(figure, checked.calibrations)),
            "other_runs": [self._other(item, citation) for item in checked.siblings if item.id != checked.measured.id],
            "short_of_best": imperfect,
            "cases": dict(ranked[: self.most_cases]),
        }

    def claim(self, stated: Stated) -> TracedClaim:
        """Whatever goes wrong on the way is this claim's problem, and keeps what was learnt before it."""
        known: dict[str, object] = {"citation": stated.citation, "line": stated.line}
        try:
            citation = Citation.parse(stated.citation)
            known |= {"metric": citation.metric, "slice": describe_where(citation.where)}
            filed = self.find(citation.run)
            known |= filed.record.model_dump(include={"commit", "suite_hash", "model_hash"})
            known |= {"run": filed.id, "suite": filed.record.label}
            known |= self._findings(stated, citation, self._check(filed))
        except (UsageError, DamagedRecord) as error:
            known["problems"] = [_located(error)]
        return TracedClaim.model_validate(known)

    def _source_problems(self, text: str) -> Iterator[str]:
        _, sources = split_sources(text)
        if sources is None and SOURCES_MARK in text:
            yield "its list of sources cannot be read"
        for source in sources.runs if sources else ():
            try:
                self.find(Citation.parse(f"{source.run}/any").run)
            except (UsageError, DamagedRecord) as error:
                yield f"its source for {source.suite}: {error.what}"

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


def _evidence(session: Session, filed: Stored[Run], measured: Measured) -> tuple[str, str]:
    """What became of the outputs. They are fetched and compared with the scores, unless they are held out."""
    if purged := purge_note(session, filed):
        return "purged", f"{purged}; the scores remain"
    if not filed.record.evidence:
        return "none", "none was recorded"
    if filed.record.holdout:
        return "held_out", "not read, because its cases are held out"
    try:
        mismatch = consistency.evidence_mismatch(measured.results, session.evidence.rows(filed))
    except EvidenceMissing as error:
        return "unavailable", f"{error.what}; the scores do not depend on it"
    except DamagedRecord as error:
        mismatch = _located(error)
    return ("damaged", mismatch) if mismatch else ("checked", "at hand, and it matches its hashes and the scores")


def _with_runs(tracer: Tracer, traced: Trace, cards: Path) -> Trace:
    """Add what only a person tracing wants, and what may take a download or a search of the history."""
    session, runs, claims = tracer.session, [], traced.claims
    for identifier, checked in tracer.checked.items():
        filed = tracer.find(identifier)
        evidence, note = _evidence(session, filed, checked.measured)
        origin = {"commit_note": commit_note(session, filed, cards), "current": stands_for_head(session, filed.record)}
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


def trace(target: str, *, every_case: bool = False, cwd: Folder = None, offline: bool = False) -> Trace:
    """`target` is a card, its template, a citation, or a line pasted from a card."""
    session, name = Session(cwd, fetch=not offline), target.removesuffix(TEMPLATE_SUFFIX)
    if "evreg:" not in target and (path := session.cwd / name).is_file():
        tracer = Tracer(session, None if every_case else _WORST_CASES)
        return _with_runs(tracer, tracer.card(name, read_text(path, name)), path)
    if "evreg:" not in target and not _BARE_CITATION.match(target):
        fix = "Name a rendered card, or a citation such as evreg:3f9a1c2b4d5e/correct."
        if target != name and (session.cwd / target).is_file():
            fix = f"Render it first: evreg card {target}"
        raise UsageError(f"there is no file '{name}'", fix=fix)
    tracer = Tracer(session, None)
    pasted = "evreg:" in target and not target.startswith("evreg:")
    traced = tracer.card("the text", target) if pasted else tracer.citation(target)
    return _with_runs(tracer, traced, session.top / session.root / "reports")

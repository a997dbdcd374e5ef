"""What `calibrate` and `prefer` share: finding a rubric, putting it to its judge, and keeping what was said."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, Generic, TypeVar

from evreg.checks.judge.calibration import family
from evreg.checks.judge.grader import Grader
from evreg.checks.judge.model import JudgeReply
from evreg.errors import EvregError, RunStopped, UsageError, suggest
from evreg.hashing import canonical
from evreg.ledger.contents import Objects
from evreg.models.judging import Calibration, Preference
from evreg.models.outcomes import RecordedCall, total
from evreg.models.policy import Policy
from evreg.models.records import CallCounts, Stored
from evreg.models.rubric import ERROR, RUBRICS, Answer
from evreg.project.project import Project
from evreg.project.resources import located_at
from evreg.runner.checkouts import checkout_of
from evreg.systems.base import Checkout
from evreg.systems.recording.verdict_file import VerdictFile
from evreg.systems.secrets import Redactor
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session

R = TypeVar("R", Calibration, Preference)
T = TypeVar("T")
Item = tuple[str, Mapping[str, Any]]  # an id, and what the judge is shown
_UNSWAPPED: dict[Answer, Answer] = {"A": "B", "B": "A"}


def _swapped(data: Mapping[str, Any]) -> dict[str, Any]:
    return {**data, "output_a": data["output_b"], "output_b": data["output_a"]}


def find_rubric(session: Session, written: str) -> str:
    """The repository path of a rubric that is given by its file or its name."""
    session.workspace.require_initialised()
    for file in (session.cwd / written, session.top / session.root / written):
        if file.is_file():
            if not (path := file.resolve()).is_relative_to(session.top):
                raise UsageError("this rubric is outside the repository", where=written, fix=f"Copy it to {RUBRICS}/.")
            return path.relative_to(session.top).as_posix()
    return rubric_named(session.workspace, written)


def rubric_named(project: Project, written: str) -> str:
    known = project.rubric_files
    if written not in known:
        fix = suggest(PurePosixPath(written).stem, known) if known else "Copy a starter with: evreg rubric"
        raise UsageError(f"there is no rubric '{written}'", fix=fix)
    return known[written]


@dataclass(frozen=True)
class Answered:
    """What the judge said about one item: once, or for a pair once in each order."""

    id: str
    heard: Sequence[JudgeReply]
    calls: Sequence[Sequence[RecordedCall]]  # for each order

    @property
    def answers(self) -> tuple[Answer, ...]:
        first, *second = (said.value.answer if said.value else ERROR for said in self.heard)
        return first, *(_UNSWAPPED.get(answer, answer) for answer in second)

    def reason(self, order: int) -> str:
        said = self.heard[order]
        return said.value.reason if said.value else said.error


@dataclass(frozen=True)
class JudgeSession:
    """One rubric before one judge, outside any run."""

    session: Session
    project: Project  # whose definitions and code are used
    grader: Grader
    texts: Mapping[str, str]
    options: RunOptions
    redactor: Redactor

    @classmethod
    def open(
        cls, session: Session, path: str, judge: str | None, options: RunOptions, project: Project | None = None
    ) -> "JudgeSession":
        project = project or session.workspace
        resources = project.resources("")
        grader = project.grader(resources, path, judge)
        if options.concurrency:
            spec = grader.judge.spec.model_copy(update={"concurrency": options.concurrency})
            grader = replace(grader, judge=replace(grader.judge, spec=spec))
        return cls(session, project, grader, resources.quoted, options, project.redactor)

    @property
    def orders(self) -> Sequence[Callable[[Mapping[str, Any]], Mapping[str, Any]]]:
        """A pair is shown to the judge both ways round."""
        return (dict, _swapped) if self.grader.rubric.kind == "pairwise" else (dict,)

    async def _ask(self, checkout: Checkout, items: Sequence[Item], verdicts: VerdictFile) -> list[Answered]:
        grader, pool = self.grader, self.options.pool
        answered: dict[int, Answered] = {}

        async def ask(number: int) -> None:
            name, data = items[number]
            heard, calls = [], []
            for order in self.orders:
                with verdicts.tape(name) as tape:
                    heard.append(await grader.ask(run_context, order(data), name))
                calls.append(tape.calls)
            answered[number] = Answered(name, heard, calls)

        async with pool.context(checkout, self.redactor) as run_context:
            with located_at(self.project.config_position("judges", grader.judge.name)):
                await grader.start(run_context)
            numbers = range(len(items))
            await pool.each(numbers, ask, width=grader.judge.spec.concurrency, label=grader.name, total=len(items))
        return [answered[number] for number in numbers]

    def ask(self, items: Sequence[Item], earlier: Sequence[Stored[Preference]] = ()) -> list[Answered]:
        """All or nothing: a result on some of the items could flatter. An interrupted attempt is resumed."""
        self.session.tested_signing_key(self.options.key)
        is_fresh = self.options.no_cache
        path = self.session.home / ("journals" if is_fresh else "cache") / f"verdicts-{self.grader.judged.hash}"
        verdicts = VerdictFile(path, self.redactor, shares_verdicts=not is_fresh)
        for stored in () if is_fresh else earlier:
            with suppress(EvregError):  # evidence that is gone means asking again
                for row in self.session.evidence.rows(stored):
                    verdicts.offer(row["id"], row.get("calls", ()))
        with checkout_of(self.project, self.session.top) as checkout, closing(verdicts.recorder.store):
            try:
                answered = self.options.pool.run(self._ask(checkout, items, verdicts))
            except RunStopped as stop:
                fix = "" if "--resume" in stop.fix else f"{stop.fix} "
                advice = f"{fix}Run the same command to carry on; the verdicts so far are kept.".lstrip()
                raise type(stop)(f"{stop.what}, so nothing was recorded", fix=advice) from None
        failed = [said.error for item in answered for said in item.heard if said.error and "reply" not in said.details]
        # The gate calibrates only once, so a calibration that met an outage would disqualify the judge for good.
        if is_fresh and self.options.for_gate and len(failed) > Policy().max_error_rate * len(items):
            raise RunStopped(f"{len(failed)} calls of a calibration failed ({failed[0]}), so nothing was recorded")
        if is_fresh:
            path.unlink(missing_ok=True)
        return answered

    def _evidence(self, answered: Iterable[Answered]) -> Iterator[bytes]:
        for item in answered:
            for order, said in enumerate(item.heard):
                row = {"id": item.id, "swapped": bool(order), "error": said.error or None, **said.details}
                yield canonical(self.redactor.value(row) | {"calls": item.calls[order]}) + b"\n"

    def record(
        self, kind: type[R], answered: Sequence[Answered], rows: Iterable[Mapping[str, Any]], **fields: Any
    ) -> Stored[R]:
        """`rows` go to the ledger, so they hold ids and verdicts only."""
        session, objects = self.session, Objects()
        details = [said.details for item in answered for said in item.heard]
        record = kind(
            **session.stamp(),
            **fields,
            served_models=tuple(sorted({said["model"] for said in details if said.get("model")})),
            judge_cost=total(said["cost"] for said in details if "cost" in said),
            definitions=objects.add_definitions(self.redactor.value(dict(self.texts))),
            results=objects.add_rows(rows),
            evidence=session.evidence.write(self._evidence(answered)),
        )
        return session.ledger.append(record, objects.by_hash, session.signing_key(self.options.key))

    def kinship_warnings(self, served: Iterable[str], systems: Iterable[str]) -> list[str]:
        judges = {family(name): name for name in (*served, self.grader.judge.spec.model.id) if name}
        return [
            f"the judge ({judges[family(name)]}) and the system ({name}) are of one model family, "
            "and models tend to favour their own writing"
            for name in sorted(set(systems))
            if name and family(name) in judges
        ]


@dataclass(frozen=True)
class JudgeTask(Generic[T]):
    """What is to be put to a judge, and how its answers are recorded. Nothing has been called yet."""

    judging: JudgeSession
    items: Sequence[Item]
    record: Callable[[Sequence[Answered]], T]
    earlier: Sequence[Stored[Preference]] = ()  # whose verdicts may be reused

    def carry_out(self) -> tuple[T, CallCounts]:
        answered = self.judging.ask(self.items, self.earlier)
        details = [said.details for item in answered for said in item.heard if said.details]
        reused = sum("cached" in said for said in details)
        made = sum(len(said.get("attempts", ())) or 1 for said in details) - reused
        return self.record(answered), CallCounts(made=made, reused=reused)

"""What `calibrate` and `prefer` share: finding a rubric, putting it to its judge, and keeping what was said."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, Generic, NamedTuple, TypeVar

from evreg.checks.judge.calibration import family
from evreg.checks.judge.grader import Grader
from evreg.checks.judge.model import JudgeReply
from evreg.errors import EvregError, RunStopped, UsageError, suggest
from evreg.hashing import canonical
from evreg.ledger.contents import Objects
from evreg.models.base import as_list
from evreg.models.judging import Calibration, Preference
from evreg.models.outcomes import RecordedCall
from evreg.models.policy import MAX_ERROR_RATE
from evreg.models.records import CallCounts, Stored
from evreg.models.rubric import ERROR, Answer
from evreg.project.project import RUBRICS, Project
from evreg.project.resources import located_at
from evreg.runner.checkouts import checkout_of
from evreg.runner.journal import Journal, Journals
from evreg.systems.recording.recorder import Recorder, ServedModels, sample_name
from evreg.systems.recording.store import ReplyStore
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


class Answered(NamedTuple):
    """What the judge said about one item: once, or for a pair once in each order."""

    id: str
    data: Mapping[str, Any]
    heard: list[JudgeReply]
    calls: list[list[RecordedCall]]  # for each order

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
            root=session.root,
            **fields,
            served_models=tuple(sorted({said["model"] for said in details if said.get("model")})),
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
    record: Callable[[Sequence[Answered], float | None], T]  # given what they cost
    earlier: Sequence[Stored[Preference]] = ()  # whose verdicts may be reused

    @property
    def _journals(self) -> Journals:
        """Fresh verdicts are kept until they are recorded, and any others for good."""
        folder = "journals" if self.judging.options.no_cache else "cache"
        return Journals(self.judging.session.home / folder / f"judge-{self.judging.grader.judged.hash}")

    @contextmanager
    def recording(self) -> Iterator[tuple[Journal, Recorder]]:
        """With the verdicts that need not be paid for again, those of an interrupted attempt among them."""
        judging = self.judging
        with closing(self._journals.open("", judging.redactor, resume=True)) as journal, closing(ReplyStore()) as store:
            recorder = Recorder(journal, store=store, shares_verdicts=not judging.options.no_cache)
            # The journal may be months old, and only the model that answered last is taken to answer still.
            last_served = {call["asked"]: as_list(call.get("served")) for _, call in journal.replies()}
            recorder.served = ServedModels(last_served)
            for stored in self.earlier if recorder.shares_verdicts else ():
                with suppress(EvregError):  # evidence that is gone means asking again
                    for row in judging.session.evidence.rows(stored):
                        store.add(row.get("calls", ()), sample_name(row["id"], int(row["swapped"])))
            yield journal, recorder

    async def _ask(self, recorder: Recorder, answered: Sequence[Answered]) -> None:
        judging, grader, pool = self.judging, self.judging.grader, self.judging.options.pool

        async def ask(item: Answered) -> None:
            for repeat, order in enumerate(judging.orders):
                with recorder.tape(item.id, repeat) as tape:
                    item.heard.append(await grader.ask(run_context, order(item.data), item.id))
                item.calls.append(tape.take_calls())

        with checkout_of(judging.project, judging.session.top) as checkout:
            async with pool.context(checkout, judging.redactor) as run_context:
                run_context.enter_call = recorder.journal.enter_call
                with located_at(judging.project.config_position("judges", grader.judge.name)):
                    await grader.start(run_context)
                width = grader.judge.spec.concurrency
                await pool.each(answered, ask, width=width, label=grader.name, total=len(answered))

    def carry_out(self) -> T:
        """All or nothing: a result on some of the items could flatter."""
        options, answered = self.judging.options, [Answered(name, data, [], []) for name, data in self.items]
        self.judging.session.tested_signing_key(options.key)
        with self.recording() as (journal, recorder):
            try:
                options.pool.run(self._ask(recorder, answered))
            except RunStopped as stop:
                fix = "" if "--resume" in stop.fix else f"{stop.fix} "
                advice = f"{fix}Run the same command to carry on; the verdicts so far are kept.".lstrip()
                raise type(stop)(f"{stop.what}, so nothing was recorded", fix=advice) from None
            finally:
                heard, bill = [said for item in answered for said in item.heard], journal.new_bill
                reused = sum("cached" in said.details for said in heard)
                options.pool.count(CallCounts(made=bill.made("judge"), reused=reused), bill.spent("judge"))
            failed = [said.error for said in heard if said.error and "reply" not in said.details]
            # The gate calibrates only once, so a calibration that met an outage would disqualify the judge for good.
            if options.no_cache and options.for_gate and len(failed) > MAX_ERROR_RATE * len(answered):
                raise RunStopped(f"{len(failed)} calls of a calibration failed ({failed[0]}), so nothing was recorded")
            report = self.record(answered, (journal.bill if options.no_cache else bill).spent("judge"))
        if options.no_cache:
            self._journals.clear()
        return report

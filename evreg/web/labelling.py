"""The viewer's labelling pages, and its only two edits: saving a label, and adding a regression case."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from evreg.checks.judge.labels import read_answer
from evreg.describe import count
from evreg.errors import EvregError, UsageError, suggest
from evreg.features.cases.add_case import add_case
from evreg.features.judging.judgements import checks_to_label, from_run, from_traffic, judge_checks
from evreg.features.judging.label_files import Vote, labels_path, save_votes
from evreg.features.judging.labelling import LabelQueue, answers_to
from evreg.features.judging.queue import in_labelling_order
from evreg.hashing import short
from evreg.models.records import Run, Stored
from evreg.models.rubric import UNCERTAIN, spelt
from evreg.project.documents import read_file
from evreg.web.matrices import judge_matrix
from evreg.web.pages import Page, latest_work
from evreg.web.texts import case_fields, output_parts
from evreg.web.viewer import Viewer
from evreg.workflows.outputs import runs_of
from evreg.workflows.session import Session
from evreg.workflows.sides import run_named

_ASKED = ("input", "context", "expected")


def _new_queue(viewer: Viewer, session: Session, suite: str, check: str, run: str) -> LabelQueue:
    if run:
        stored = run_named(session, run, suite)
        checks = checks_to_label(session, stored.record, check, viewer.reveal)
        grader = checks[check].grader
        return LabelQueue.of(grader, in_labelling_order(list(from_run(session, stored, checks)), grader.rubric))
    if not viewer.traffic:
        raise UsageError("no log of traffic was given", fix="Start the viewer with: evreg view --traffic LOG")
    if check not in (checks := judge_checks(session, suite)):
        raise UsageError(f"{suite} has no `judge` check '{check}'", fix=suggest(check, checks))
    grader = checks[check].grader
    return LabelQueue.of(grader, from_traffic(session, viewer.traffic, viewer.traffic_fields, suite, grader))


def _queue(viewer: Viewer, session: Session, suite: str, check: str, run: str) -> LabelQueue:
    """Of a run's outputs or, with no run, of the traffic."""
    key = (suite, check, run and run_named(session, run, suite).id)
    if known := viewer.queues.get(key):
        if (queue := known.reloaded(session)).grader.judged.hash == known.grader.judged.hash:
            return queue
    queue = viewer.queues[key] = _new_queue(viewer, session, *key)
    return queue


def queues(viewer: Viewer) -> Page:
    session = viewer.session()
    latest: dict[str, Stored[Run]] = {}
    for name in filter(None, reversed(latest_work(session))):
        with suppress(UsageError):
            latest |= {stored.record.label: stored for stored in runs_of(session, name, None)[0]}
    judged = [
        {"suite": suite, "check": name, "grader": check.grader, "run": latest.get(suite)}
        for suite in sorted(session.workspace.suite_paths)
        for name, check in judge_checks(session, suite).items()
    ]
    return Page("queues", {"judged": judged, "traffic": viewer.traffic})


def _previous(queue: LabelQueue, key: str) -> dict[str, Any]:
    item, label = queue.items[key], queue.labels[key]
    return {
        "key": key,
        "item": item,
        "label": spelt(UNCERTAIN if label.answer is None else label.answer),
        "verdict": spelt(item.verdict),
        "fails": label.answer is not None and not queue.grader.rubric.accepts(label.answer),
    }


def label(
    viewer: Viewer,
    suite: str,
    check: str,
    run: str = "",
    after: str = "",
    item: str = "",
    case: str = "",
    repeat: int = 0,
) -> Page:
    """It shows `item`, or else the next output with no label, starting with the turns of `case` if one is named.

    The page holds the judge's verdict only for the output `after`, and only once that has a label.
    """
    session = viewer.session()
    stored = run_named(session, run, suite) if run else None
    run = stored.id if stored else ""  # a branch may move while somebody labels
    queue = _queue(viewer, session, suite, check, run)
    turns = (key for key in queue.samples.get((case, repeat), ()) if key not in queue.labels and key != after)
    grader, key = queue.grader, item if item in queue.items else next(turns, None) or queue.next_key(after)
    data = queue.items[key].data if key else {}
    output = {name: value for name, value in data.items() if name not in (*_ASKED, "output")}
    judged_by = stored.record.instruments[check].judge if stored else grader.judged
    values = {
        "source": {"suite": suite, "check": check, "run": run},
        "turns_of": {"case": case, "repeat": repeat} if case else {},
        "traffic": viewer.traffic,
        "queue": queue,
        "key": key,
        "shown": {
            "case": case_fields({name: data[name] for name in _ASKED if name in data}),
            "output": output_parts(output | {"text": data.get("output")}),
        },
        "answers": answers_to(grader.rubric),
        "previous": _previous(queue, after) if after in queue.labels and after != key else None,
        "matrix": queue.agreement and judge_matrix("Labels against the judge", queue.agreement.confusion),
        "judge_changed": not judged_by or judged_by.hash != grader.judged.hash,
        "file": labels_path(grader),
        "user": session.user,
        "suites": sorted(session.workspace.suite_paths),
    }
    return Page("label", values)


def save_label(
    viewer: Viewer,
    suite: str,
    check: str,
    answer: str,
    run: str = "",
    reviewer: str = "",
    item: str = "",
    case: str = "",
    repeat: int = 0,
) -> str:
    """The output is a queue's `item`, or one repeat of a case. Returns what to tell the user."""
    session = viewer.session()
    queue = _queue(viewer, session, suite, check, run)
    keys = [item] if item in queue.items else queue.samples.get((case, repeat), [])
    if len(keys) != 1:
        raise UsageError("the judge was not shown this output as a whole", fix="Label it in the queue.")
    name = reviewer.strip() or session.user
    vote = Vote(queue.items[keys[0]], queue.grader, name, read_answer(answer, queue.grader.rubric, check))
    (saved,) = save_votes(session, [vote])
    queue = queue.reloaded(session := viewer.session())
    if not run:
        try:
            queue.ask_judge(session)
        except EvregError as error:
            # The label is safe, and the judge is asked again with the next one.
            queue.items[keys[0]] = replace(queue.items[keys[0]], reason=error.what)
    found = queue.agreement
    agreed = f" The judge agrees with {found.accuracy:.0%} of {count(found.n, 'label')} here." if found else ""
    return f"Saved as {answer} by {name} in {saved.file}.{agreed}"


def _add(viewer: Viewer, to: str, fields: dict[str, Any], **origin: Any) -> str:
    given = {name: value for name, value in fields.items() if value != ""}
    added = add_case(suite=to, fields=given, reveal=viewer.reveal, cwd=viewer.cwd, offline=viewer.offline, **origin)
    return f"Added case {added.id} to {added.file}. Review the diff, and commit it."


def add_failed_case(viewer: Viewer, to: str, reason: str, run: str, case: str, expected: str = "") -> str:
    return _add(viewer, to, {"reason": reason, "expected": expected}, run=run, case=case)


def add_labelled_case(
    viewer: Viewer, to: str, reason: str, suite: str, check: str, item: str, run: str = "", expected: str = ""
) -> str:
    """An output that a person failed, whatever the checks made of it."""
    if not (found := _queue(viewer, viewer.session(), suite, check, run).items.get(item)):
        raise UsageError("this output is no longer in the queue", fix="Reload the page.")
    given = {"reason": reason} | ({"expected": expected} if expected else {})
    if viewer.traffic and not run:
        log = (str(viewer.traffic), read_file(viewer.cwd / viewer.traffic, viewer.traffic))
        return _add(viewer, to, given, log=log, line=found.line, log_fields=viewer.traffic_fields)
    asked = {name: found.data[name] for name in _ASKED if name in found.data}
    return _add(viewer, to, asked | given | {"source": f"run {short(run)}, suite {suite}, case {found.case}"})

"""Findings about cases: duplicates, leaks, personal data and housekeeping."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from evreg.checks.safety.pii import find_pii
from evreg.describe import count, some
from evreg.features.lint.findings import Finding, finding
from evreg.features.lint.leaks import LeakIndex
from evreg.features.lint.similar import near_duplicates
from evreg.models.base import as_text
from evreg.models.suite import LINT_IGNORE, Case, Suite
from evreg.project.case_files import without_sheet
from evreg.project.scrubbing import STAFF
from evreg.project.tables import squashed
from evreg.project.words import ASKED, likeness, questions, texts


def _not_ignoring(code: str, cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if LINT_IGNORE not in case.labels or code not in case.values(LINT_IGNORE)]


def file_of(case: Case) -> str:
    file, _, line = case.where.rpartition(":")
    return without_sheet(file if line.isdecimal() else case.where)[0]


def _about(code: str, cases: Iterable[Case], what: str, fix: str) -> Iterator[Finding]:
    """One finding for each file, however many of its cases are concerned."""
    by_file: dict[str, list[Case]] = {}
    for case in _not_ignoring(code, cases):
        by_file.setdefault(file_of(case), []).append(case)
    for found in by_file.values():
        ids = [case.id for case in found]
        yield finding(code, found[0].where, f"{count(len(ids), 'case')} {what}: {some(ids)}", fix, ids)


def _reviewed(case: Case) -> date | None:
    try:
        return date.fromisoformat(str(case.labels["reviewed"]).strip()[:10])
    except ValueError:
        return None


def _misspelt_labels(cases: Sequence[Case], label: str) -> Iterator[Finding]:
    """`Returns` beside `returns` is another slice, which a `where` silently leaves out."""
    commonest_last = reversed(Counter(value for case in cases for value in case.values(label)).most_common())
    usual = {squashed(value): value for value, _ in commonest_last}
    odd = (case for case in cases if any(usual[squashed(value)] != value for value in case.values(label)))
    fix = "Spell it as the others do: `where` and `by` take each spelling for another value."
    yield from _about("label_spelling", odd, f"with a `{label}` value that other cases spell differently", fix)


def housekeeping(cases: Sequence[Case], today: date, review_days: int) -> Iterator[Finding]:
    unsourced = (case for case in cases if not any(map(str.strip, case.values("source"))))
    yield from _about("no_source", unsourced, "with no source", "Say in `source` where each came from.")
    for label in ("category", "tags"):
        yield from _misspelt_labels(cases, label)
    dated = [(case, _reviewed(case)) for case in cases if "reviewed" in case.labels]
    yield from _about(
        "review_overdue",
        (case for case, day in dated if day and today - day > timedelta(days=review_days)),
        f"last reviewed over {review_days} days ago",
        "Check that each is still right, and set `reviewed` to today.",
    )
    undated = (case for case, day in dated if day is None)
    yield from _about("review_overdue", undated, "whose `reviewed` is not a date", "Write it as YYYY-MM-DD.")
    expired = (case for case in cases if case.excused_until and not case.is_excused(today))
    yield from _about(
        "known_failure_expired",
        expired,
        "whose known failure has run out",
        "Remove `known_failure`: rules apply again.",
    )


def stale_cases(suite: Suite) -> Iterator[Finding]:
    def is_stale(case: Case) -> bool:
        judges = (suite.instruments[metric].judge for metric in case.metrics)
        versions = {judge.rubric_version for judge in judges if judge and judge.rubric_version}
        return bool(versions) and str(as_text(case.labels["rubric_version"])) not in versions

    yield from _about(
        "stale_labels",
        filter(is_stale, (case for case in suite.cases.values() if "rubric_version" in case.labels)),
        "labelled under an older rubric",
        "Check each against today's rubric, and update its `rubric_version`.",
    )


@lru_cache(maxsize=4096)  # most labels recur
def _personal_kinds(text: str) -> str:
    return ", ".join(sorted({found.kind for found in find_pii(text)}))


def personal_data_in(fields: Mapping[str, Any], where: str, named: str, ids: Iterable[str] = ()) -> Iterator[Finding]:
    kinds = {name: _personal_kinds("\n".join(texts(value))) for name, value in fields.items() if name not in STAFF}
    if places := [f"{found} in `{name}`" for name, found in kinds.items() if found]:
        if kinds.get("id"):
            named, ids = "this case", ()
        fix = f"Replace it. If it is made up or public, add `{LINT_IGNORE}: personal_data` there."
        yield finding("personal_data", where, f"{named} holds personal data: {'; '.join(places)}", fix, ids)


def personal_data(cases: Sequence[Case]) -> Iterator[Finding]:
    for case in _not_ignoring("personal_data", cases):
        fields = {"id": case.id, **case.labels, **case.stimulus, **case.key}
        yield from personal_data_in(fields, case.where, f"case {case.id}", [case.id])


def _group(code: str, cases: Sequence[Case], what: str, fix: str) -> Iterator[Finding]:
    if len(cases := _not_ignoring(code, cases)) > 1:
        here = cases[1]
        others = [f"{case.id} ({'held out, ' * case.holdout}{case.where})" for case in cases if case is not here]
        message = f"case {here.id}{' (held out)' * here.holdout} {what} {some(others)}"
        yield finding(code, here.where, message, fix, (case.id for case in cases))


def _setting(case: Case) -> str:
    asked = any(name in case.stimulus for name in ASKED)
    rest = {
        name: value
        for name, value in case.stimulus.items()
        if (name not in ASKED if asked else name in ("context", "context_ref", "tools"))
    }
    return likeness(rest) if rest else ""


def duplicates(cases: Sequence[Case]) -> Iterator[Finding]:
    twins: dict[str, list[Case]] = {}
    for case in sorted(cases, key=lambda case: not case.holdout):
        twins.setdefault(likeness(case.stimulus), []).append(case)
    for group in twins.values():
        if len(group) > 1:
            answers = {likeness({"": case.key["expected"]}) for case in group if "expected" in case.key}
            what = "expects another answer to the same question as" if len(answers) > 1 else "asks the same as"
            leaks = len({case.holdout for case in group}) > 1
            yield from _group("holdout_leak" if leaks else "duplicate_case", group, what, "Keep one, or merge them.")
    distinct = [group[0] for group in twins.values()]
    for places in near_duplicates([("\n".join(questions(case.stimulus)), _setting(case)) for case in distinct]):
        fix = f"Keep one. If the difference is the point, give them `{LINT_IGNORE}: near_duplicate`."
        yield from _group("near_duplicate", [distinct[place] for place in places], "asks nearly the same as", fix)


def leaks(cases: Sequence[Case], files: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """`files` holds the name and text of every file but those that the cases come from."""
    held = _not_ignoring("holdout_leak", (case for case in cases if case.holdout))
    secrets: dict[str, list[Case]] = {}
    for case in held:
        for text in questions(case.stimulus):
            secrets.setdefault(text, []).append(case)
    if not secrets:
        return
    ordinary, owners = [case for case in cases if not case.holdout], list(secrets.values())
    index = LeakIndex(list(secrets), (text for case in ordinary for text in questions(case.stimulus)))

    def leak(case: Case, where: str) -> Finding:
        fix = "Take it out, and replace the case: whatever was tuned on that text has seen it."
        return finding(
            "holdout_leak", where, f"the text of held-out case {case.id} ({case.where}) is here", fix, [case.id]
        )

    for name, text in files:
        for place, line in index.search(text).items():
            yield from (leak(case, f"{name}:{line}") for case in owners[place][:1])
    for other in ordinary:
        for place in index.search("\n".join(texts(list(other.stimulus.values())))):
            # Twins are reported as duplicates.
            if likeness((case := owners[place][0]).stimulus) != likeness(other.stimulus):
                yield leak(case, other.where)

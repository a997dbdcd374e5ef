"""What a check needs to be given, as far as its settings tell."""

from evreg.checks.base import Case
from evreg.checks.judge.grader import Judge
from evreg.checks.safety.refusal import Refusal
from evreg.errors import DefinitionError
from evreg.models.suite import Case as SuiteCase
from evreg.models.suite import Suite
from evreg.project.instruments import LoadedCheck


def _scored_by(loaded: LoadedCheck, suite: Suite) -> list[SuiteCase]:
    return [case for case in suite.cases.values() if loaded.name in case.metrics]


def reads_key(loaded: LoadedCheck, suite: Suite) -> bool:
    check = loaded.check
    if isinstance(check, Refusal):
        # Whether a request deserves a refusal is a key, even where the suite leaves it unsaid.
        return check.value is None or (check.value and not check.where) or not check.applies(Case())
    try:
        return not all(check.applies(Case(case.stimulus, id=case.id)) for case in _scored_by(loaded, suite))
    except DefinitionError:
        return True


def judge_sees_key(loaded: LoadedCheck, suite: Suite) -> bool:
    if not isinstance(check := loaded.check, Judge) or "expected" not in check.grader.prompt.uses:
        return False
    return any("expected" in case.key for case in _scored_by(loaded, suite))


def judge_needs(loaded: LoadedCheck, suite: Suite) -> list[str]:
    """The stimulus that a judge was shown for every case. Without it, it would still give a verdict."""
    if not isinstance(check := loaded.check, Judge):
        return []
    cases = _scored_by(loaded, suite)
    return [
        name
        for name, fields in (("input", {"input", "turns"}), ("context", {"context", "context_ref"}))
        if name in check.grader.prompt.uses and all(fields & case.stimulus.keys() for case in cases)
    ]

"""Which checks need an answer key, as far as their settings tell."""

from evreg.checks.refusal import Refusal
from evreg.definitions.instruments import LoadedCheck
from evreg.definitions.suites import LoadedSuite
from evreg.errors import DefinitionError


def reads_key(loaded: LoadedCheck, suite: LoadedSuite) -> bool:
    check = loaded.check
    cases = [case for case in suite.suite.cases.values() if loaded.name in case.metrics]
    if isinstance(check, Refusal):
        # Whether a request deserves a refusal is a key, even where the suite leaves it unsaid.
        return check.value is None or (check.value and not check.where) or not check.applies({})
    if loaded.instrument.judge:
        return any("expected" in case.key for case in cases)
    try:
        return not all(check.applies({"id": case.id, **case.stimulus}) for case in cases)
    except DefinitionError:
        return True

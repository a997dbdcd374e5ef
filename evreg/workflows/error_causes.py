"""Saying in a verdict what its errors were. The ledger holds only their kind, which cannot tell a 401 from a 503."""

import re
from functools import cache

from evreg.errors import EvregError
from evreg.models.outcomes import Evidence, Unscored
from evreg.models.records import Run
from evreg.models.verdict import ERROR_CODES, GateResult, Reason
from evreg.workflows.session import Session

# The rest of a message may quote a case or an output, which a verdict never does.
_NAME = re.compile(r"(?:the judge failed: )?(HTTP \d{3}|\w+(?:Error|Exception))\b")
_PLACE = re.compile(r" \([\w./-]+\.py:\d+\)$")


def _cause(row: Evidence) -> str:
    of_checks = (check.get("message", "") for check in row["checks"].values() if check["score"] == Unscored.ERROR)
    message = row["error"]["message"] if row["error"] else next(of_checks, "")
    name, place = _NAME.match(message), _PLACE.search(message)
    return f"{name[1]}{place[0] if place else ''}" if name else ""


def with_error_causes(session: Session, result: GateResult) -> GateResult:
    @cache
    def cause(run: str, case: str) -> str:
        try:
            stored = session.ledger.by_prefix(Run, run)
            rows = session.evidence.rows(stored) if stored else ()
            return next(filter(None, (_cause(row) for row in rows if row["id"] == case)), "")
        except EvregError:  # the verdict stands without its evidence
            return ""

    def explained(reason: Reason) -> Reason:
        if reason.code in ERROR_CODES and reason.run and reason.case and (found := cause(reason.run, reason.case)):
            return reason.but(message=f"{reason.message}; {reason.case} failed with {found}")
        return reason

    return result.but(reasons=[explained(reason) for reason in result.reasons])

"""The last number in an answer."""

import re
from decimal import Decimal, DecimalException
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evreg.checks.base import Case, InstantCheck, Output, quote
from evreg.errors import DefinitionError
from evreg.models.base import as_text
from evreg.models.outcomes import Outcome

# A dash right after a word or bracket is a hyphen or a subtraction, not a sign.
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)\]-])[-\u2212][$€£]?)?"
    r"(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\w))?)"
)


def _value(match: re.Match[str]) -> Decimal:
    return Decimal(("-" if match["sign"] else "") + match["digits"].replace(",", ""))


class Number(InstantCheck):
    value: Annotated[Any, BeforeValidator(as_text)] = None
    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=0, ge=0)

    def _wanted(self, case: Case) -> Decimal:
        written = str(as_text(case["expected"] if self.value is None else self.value))
        if match := _NUMBER.fullmatch(written.strip().lstrip("+$€£").rstrip("%")):
            return _value(match)
        raise DefinitionError(
            f"the check '{self.metric}' needs a number, not {quote(written)}",
            fix="Write it like 1234.5 or 1,234.5, or limit the check with `where`.",
        )

    def applies(self, case: Case) -> bool:
        if self.value is None and case.get("expected", "") == "":
            return False
        self._wanted(case)
        return True

    def score(self, case: Case, output: Output) -> Outcome:
        wanted = self._wanted(case)
        matches = list(_NUMBER.finditer(output.text))
        if not matches:
            return Outcome(0.0, f"expected {wanted}, but the answer has no number")
        allowed = max(Decimal(str(self.tolerance)), Decimal(str(self.relative_tolerance)) * abs(wanted))
        try:
            close = abs(_value(matches[-1]) - wanted) <= allowed
        except DecimalException:
            close = False
        return Outcome.of(close, f"expected {wanted}, got {matches[-1][0][:80]}")

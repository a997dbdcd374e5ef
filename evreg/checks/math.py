"""Mathematical answers. evreg finds the final expression, and math-verify says whether it is the expected one."""

import logging
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

from evreg.checks.answers import RULING_OUT, final_answers, last_of
from evreg.checks.base import Case, Output, SlowCheck, Undecided, quote
from evreg.checks.matching import normalise
from evreg.checks.number import given_number, number_in
from evreg.errors import DefinitionError
from evreg.models.outcomes import PASSED, Outcome
from evreg.systems.base import CallFailed

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

# SymPy may never finish, and only a process of its own can be stopped.
_WORKER, _SECONDS = f"{__name__}:same_expression", 30
_FORMULA = re.compile(r"\$\$([^$]+)\$\$|(?<!\\)\$([^$\n]+)\$(?!\d)|\\\((.{1,500}?)\\\)|\\\[((?s:.{1,2000}?))\\\]")
_LEAD_IN = re.compile(r"(?s).*(?:\b(?:is|are|get|equals|[Ii]t's)\b:?|: )(?=.*\S)")
_UNIT = re.compile(
    r"(?<=[\d})]) ?(?:\\(?:text|mathrm)\{ ?([a-zA-Z/ ]+)\}|(?<= )([a-zA-Z]{2,}(?:/[a-z]+)?|[mgsh]))(?:\^[23])?$"
)
_METRIC = r"(kilo|centi|milli|[kcm])?(met(?:er|re)|gram|second|lit(?:er|re)|sec|[mgsl])s?"
_OTHER_UNITS = (
    *("hours?|hrs?|h", "minutes?|mins?", "days?", "weeks?", "months?", "years?"),
    *("pounds?|lbs?", "ounces?|oz", "miles?|mi", "yards?|yds?", "feet|foot|ft", "inch(?:es)?"),
)


def same_expression(expected: str, given: str) -> bool:
    from math_verify import parse, verify

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    gold, answer = (parse(rf"$\boxed{{{text}}}$", parsing_timeout=None) for text in (expected, given))
    return bool(verify(gold, answer, timeout_seconds=None))


def _as_latex(text: str) -> str:
    text = re.sub(r"(?<![\\a-z])(?:sqrt|√)(?:\(([^()]*)\)|(\d+|[a-z]\b))", r"\\sqrt{\1\2}", text.replace("**", "^"))
    return re.sub(r"(?<![\\a-z])pi\b|π", r"\\pi ", text).strip("$ \n").removesuffix(".")


def _last_expression(text: str) -> str:
    """The last formula if no number follows it, or else the end of the last sentence."""
    text = re.sub(f"{RULING_OUT} (?:{_FORMULA.pattern})", "", text)
    formulas = list(_FORMULA.finditer(text))
    if formulas and not re.search(r"\d", text[formulas[-1].end() :]):
        return last_of(_FORMULA, text) or ""
    lines = [line for line in text.split("\n") if re.search(r"[\d\\π]", line)] or [text]
    return lines[-1][lead.end() :] if (lead := _LEAD_IN.match(lines[-1])) else lines[-1]


def _without_unit(expression: str) -> tuple[str, str | None]:
    """Also a common unit of measure, spelt the same for "km" and "kilometres"."""
    if not (written := _UNIT.search(expression)):
        return expression, None
    name = (written[1] or written[2]).strip().lower()
    if metric := re.fullmatch(_METRIC, name):
        return expression[: written.start()], (metric[1] or " ")[0] + metric[2][0]
    unit = next((names for names in _OTHER_UNITS if re.fullmatch(names, name)), None)
    return expression[: written.start()] if unit else expression, unit


class Math(SlowCheck):
    """The final answer has the value of `expected`. A list holds alternatives."""

    def applies(self, case: Case) -> bool:
        return any(map(str.strip, case.expected))

    def require_installed(self) -> None:
        if not find_spec("math_verify"):
            raise DefinitionError("this check needs the `math` extra", fix="Install it: pip install 'evreg[math]'")

    async def start(self, run_context: "RunContext") -> None:
        self.require_installed()
        await run_context.function(_WORKER)

    async def _is(self, key: str, given: str, run_context: "RunContext") -> bool:
        (key, key_unit), (given, unit) = (_without_unit(_as_latex(text)) for text in (key, given))
        if key_unit and unit and key_unit != unit:
            return False
        # Plain numbers are read as `number` reads them; the library takes 12,50 for a pair.
        wanted, found = number_in(key), given_number(given)
        is_prose = bool(re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{3}", given)) and "\\" not in given
        if wanted is not None and found and found.value is not None and (is_prose or number_in(given) is not None):
            return found.value == wanted
        try:
            return bool((await (await run_context.function(_WORKER)).call([key, given], _SECONDS)).value)
        except CallFailed as failure:
            raise Undecided(f"cannot tell whether {quote(given)} is {quote(key)}: {failure}") from failure

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        texts, is_boxed = final_answers(output.text)
        readings = list(dict.fromkeys(texts if is_boxed else map(_last_expression, texts)))
        expected, got = (" or ".join(map(quote, listed)) for listed in (case.expected, readings))
        for key in case.expected:
            matches = [await self._is(normalise(key, ignore_case=False), given, run_context) for given in readings]
            if all(matches):
                return PASSED
            if any(matches):
                raise Undecided(f"expected {expected}, and cannot tell whether the answer is {got}")
        return Outcome(0.0, f"expected {expected}, got {got}")

"""promptfoo's assertions, as the checks that pass and fail on the same outputs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text
from evreg.project.documents import parse_yaml

Settings = dict[str, Any]

RUN_PROMPTFOO = "run promptfoo and record its results with: evreg import FILE --suite NAME"
_CONTAINS = re.compile(r"(i?)contains(?:-(all|any))?")
_RUNNABLE = re.compile(rf"(not-)?({_CONTAINS.pattern}|equals|regex|starts-with)|is-json|latency")
# In a cell, any other word before a colon is part of the expected text. promptfoo's own types must not be taken for it.
_OTHER_TYPES = (
    r"is-[a-z-]+|contains-[a-z]+|(?:model-graded|context|agent|search|conversation)-[a-z]+|llm-rubric|g-eval|factuality"
    r"|answer-relevance|similar(?::(?:cosine|dot|euclidean))?|classifier|moderation|guardrails|pi|javascript|python|ruby"
    r"|webhook|cost|latency|levenshtein|perplexity(?:-score)?|rouge-[nls]|bleu|gleu|meteor|finish-reason|word-count"
    r"|tool-call-f1|skill-used|trace-[a-z-]+|trajectory:[a-z-]+|select-best|max-score|human"
)
_SHORTHAND = re.compile(
    rf"(?P<type>(?:not-)?(?:i?contains(?:-all|-any)?|equals|regex|starts-with|{_OTHER_TYPES}))"
    r"(?:\((?P<threshold>\d{1,20}(?:\.\d+)?)\))?(?::(?P<value>.*))?",
    re.DOTALL,
)
_OLDER_PREFIXES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric", "file": "file"}
_LISTED = re.compile(r'\s*(?:"((?:[^"\\]|\\.|"")*)"\s*(?=,|$)|([^,]+))', re.DOTALL)
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_UNSCORED_KEYS = {"type", "value", "metric", "weight", "threshold", "description"}


class _CannotRun(Exception):
    """Why an assertion of a supported type has no equivalent."""


def from_cell(cell: str) -> Settings:
    """The shorthand of an `__expected` column."""
    prefix, colon, rest = cell.partition(":")
    if colon and prefix in _OLDER_PREFIXES and (prefix != "file" or rest.startswith("//")):
        return {"type": _OLDER_PREFIXES[prefix], "value": cell}
    if not (match := _SHORTHAND.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    value: Any = (match["value"] or "").strip()
    if match["type"].endswith(("-all", "-any")):
        value = _listed(value)
    return {"type": match["type"], "value": value} | (
        {"threshold": float(match["threshold"])} if match["threshold"] else {}
    )


def _listed(text: str) -> list[str]:
    items = (re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) or bare.strip() for quoted, bare in _LISTED.findall(text))
    return [item for item in items if item]


def _rendered(value: Any, variables: Mapping[str, Any]) -> Any:
    """promptfoo treats a value as a template. Plain variables are filled in, once."""
    if isinstance(value, list):
        return [_rendered(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("file://", "package:")):
        raise _CannotRun("its value comes from code")
    if re.search(r"\{[{%#]", _VARIABLE.sub("", value)):
        raise _CannotRun("its value is a template with more than plain variables")

    def fill(match: re.Match[str]) -> str:
        if not isinstance(text := as_text(variables.get(match[1])), str):
            raise _CannotRun(f"the test has no text variable '{match[1]}'")
        return text

    return _VARIABLE.sub(fill, value)


def _text(value: Any) -> str:
    if not isinstance(text := as_text(value), str) or not text:
        raise _CannotRun("it needs text as its value")
    return text


def _literal(text: str) -> str:
    return re.sub(r"[][\\.^$*+?{}()|]", r"\\\g<0>", text)


def _javascript_pattern(pattern: str) -> str:
    r"""In JavaScript `$` is the very end, `\d`, `\w` and `\b` are ASCII, and Python's own escapes are plain letters."""

    def translate(match: re.Match[str]) -> str:
        if re.search(r"\\[AZzpPGKXhRNUa]", re.sub(r"\\\\", "", match[0])):
            raise _CannotRun("its pattern has an escape that JavaScript reads as a plain letter")
        return {"$": r"\Z", r"\s": r"(?u:\s)", r"\S": r"(?u:\S)", ".": r"[^\n\r\u2028\u2029]"}.get(match[0], match[0])

    return "(?a)" + re.sub(r"\\.|\[(?:\\.|[^]\\])*\]|[$.]", translate, pattern, flags=re.DOTALL)


def _contains(value: Any, ignore_case: bool, match: str | None, negated: bool) -> Settings:
    listed = (_listed(value) if isinstance(value, str) else as_list(value)) if match else [value]
    phrases = [_text(item) for item in listed or [None]]
    if negated and match == "all":
        pattern = r"(?s)\A" + "".join(f"(?=.*{_literal(phrase)})" for phrase in phrases)
        return {"type": "regex", "pattern": pattern, "absent": True, "ignore_case": ignore_case}
    kind = {"type": "not_contains"} if negated else {"type": "contains", "match": match or "all", "whole_words": False}
    return kind | {"value": phrases, "ignore_case": ignore_case}


def _is_json(value: Any) -> Settings:
    if not value:
        return {"type": "json"}
    if isinstance(value, str) and value.startswith("file://"):
        return {"type": "json_schema", "schema": value.removeprefix("file://")}
    with suppress(DefinitionError):
        if isinstance(schema := parse_yaml(value, "") if isinstance(value, str) else value, dict):
            return {"type": "json_schema", "schema": schema}
    raise _CannotRun("its value is not a JSON Schema")


def _check(assertion: Settings, variables: Mapping[str, Any]) -> Settings:
    if unknown := assertion.keys() - _UNSCORED_KEYS:
        raise _CannotRun(f"it has `{min(unknown)}`")
    if assertion.get("weight") == 0:
        raise _CannotRun("with a weight of 0 it never fails")
    kind, negated = assertion["type"].removeprefix("not-"), assertion["type"].startswith("not-")
    if kind == "latency":
        return {"type": "latency", "max_ms": assertion.get("threshold")}
    if kind == "is-json":
        return _is_json(assertion.get("value"))
    value = _rendered(assertion.get("value"), variables)
    if contains := _CONTAINS.fullmatch(kind):
        return _contains(value, bool(contains[1]), contains[2], negated)
    if kind == "equals" and isinstance(value, dict | list) and not negated:
        return {"type": "equals", "value": [value]}
    text = "" if (kind, value) == ("equals", "") else _text(value)
    # Our `equals` forgives surrounding white space, and promptfoo's does not.
    pattern = _javascript_pattern(text) if kind == "regex" else rf"\A{_literal(text)}" + r"\Z" * (kind == "equals")
    return {"type": "regex", "pattern": pattern, "absent": negated}


def _flattened(assertions: Any, metric: Any = None) -> Iterator[Settings]:
    for assertion in as_list(assertions):
        if not isinstance(assertion, dict) or not isinstance(assertion.get("type"), str):
            raise DefinitionError("an assertion needs a type", fix="Write it as {type: contains, value: TEXT}.")
        if assertion["type"] == "assert-set" and assertion.keys() <= {"type", "assert", "metric"}:
            yield from _flattened(assertion.get("assert"), assertion.get("metric", metric))
        else:
            yield {"metric": metric} | assertion


def as_checks(assertions: Any, variables: Mapping[str, Any]) -> list[Settings]:
    """Each check is named for its assertion's `metric` or type. Raises an error that names those we cannot run."""
    checks, refused = [], []
    uses: Counter[str] = Counter()
    for assertion in _flattened(assertions):
        name = str(as_text(assertion["metric"] or assertion["type"]))
        uses[name] += 1
        try:
            if not _RUNNABLE.fullmatch(assertion["type"]):
                raise _CannotRun(" ".join(str(assertion.get("value") or "").split())[:60])
            checks.append({"name": name if uses[name] == 1 else f"{name}_{uses[name]}"} | _check(assertion, variables))
        except _CannotRun as why:
            refused.append(f"'{assertion['type']}'" + (f" ({why})" if str(why) else ""))
    if refused:
        raise DefinitionError(
            f"evreg cannot run the promptfoo assertion {', nor '.join(refused)}",
            fix=f"Replace it with a check (`python` for code, `judge` for a rubric), or {RUN_PROMPTFOO}",
        )
    return checks

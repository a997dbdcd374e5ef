"""A judge's reply into its verdict. Nothing is repaired or guessed: a reply that leaves doubt is an error."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from evreg.checks.base import Unreadable, texts_in
from evreg.checks.matching import normalise
from evreg.checks.output import split_thinking
from evreg.models.base import as_list
from evreg.models.outcomes import one_line
from evreg.models.rubric import UNCERTAIN, Answer, Rubric, spelt

_OBJECT = re.compile(r"""\{\s*(?:"|'\w+'\s*:|(?:verdict|score|reason)\s*:)""")
_STATED = re.compile(r"\b(?:verdict|score)\b(?: is|\W){1,8}?(-?\w+(?:\.\d+)?)(?=\W*(?:$|[,.;]))", re.I | re.MULTILINE)
_GAP = re.compile(r"\.{3,}|…")


class Reading(NamedTuple):
    """A judge's verdict, with its reasons."""

    answer: Answer
    reason: str
    quotes: tuple[str, ...]
    unfound: tuple[str, ...]  # quotes that are not in the text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key.lower(), value) != value:
            raise Unreadable(f"the reply gives '{key}' twice")
    return found


_JSON = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


def _squeezed(text: str) -> str:
    return "".join(normalise(text).split())


def own_objects(text: str, data: Mapping[str, Any]) -> tuple[list[dict[str, Any]], str]:
    """The JSON objects in a reply that do not merely repeat the data, and the prose around them."""
    text, _, _, still_thinking = split_thinking(text)
    if still_thinking:
        raise Unreadable("the reply ends while the judge is still thinking")
    given = [_squeezed(item) for item in texts_in(data) if "{" in item]
    own, prose, end = [], [], 0
    # Outermost objects only. A broken one is an error, since what it encloses may be a quotation.
    while opening := _OBJECT.search(text, end):
        prose.append(text[end : opening.start()])
        try:
            value, end = _JSON.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            raise Unreadable("the reply is cut off, or is not valid JSON") from error
        written = _squeezed(text[opening.start() : end])
        if not any(written in item for item in given):
            own.append(value)
    return own, "\n".join([*prose, text[end:]])


def _stands_alone(found: Mapping[str, Any], text: str, prose: str) -> bool:
    """Amid prose, a verdict needs its reason and must end a line. Otherwise it is being talked about."""
    if not re.search(r"\w", re.sub(r"```\w*", "", prose)):
        return True
    return "reason" in found and not re.search(r"\w", text[text.rindex("}") :].partition("\n")[0])


def _answer(found: Mapping[str, Any], rubric: Rubric) -> Answer:
    if rubric.answer(found.get("verdict")) == UNCERTAIN:
        return UNCERTAIN
    key = "score" if rubric.scale else "verdict"
    if key not in found:
        raise Unreadable(f"the reply has no {key}")
    if (answer := rubric.answer(found[key])) is None:
        allowed = f"{rubric.scale.min} to {rubric.scale.max}" if rubric.scale else ", ".join(rubric.verdicts)
        raise Unreadable(f"the {key} {one_line(json.dumps(found[key]), 40)} is not one of {allowed}")
    return answer


def _verdict_in(text: str, rubric: Rubric, data: Mapping[str, Any]) -> Mapping[str, Any]:
    objects, prose = own_objects(text, data)
    verdicts = [found for found in objects if "verdict" in found or (rubric.scale and "score" in found)]
    if not verdicts:
        raise Unreadable("the reply has no verdict of the judge's own" if text.strip() else "the reply is empty")
    answers = {_answer(found, rubric) for found in verdicts}
    answers |= {answer for word in _STATED.findall(prose) if (answer := rubric.answer(word)) is not None}
    if len(answers) > 1:
        raise Unreadable(f"the reply has conflicting verdicts: {' and '.join(sorted(map(spelt, answers)))}")
    if not _stands_alone(verdicts[-1], text, prose):
        raise Unreadable("the reply mentions a verdict, but does not give one")
    return verdicts[-1]


def unfound_quotes(quotes: tuple[str, ...], data: Mapping[str, Any]) -> tuple[str, ...]:
    """Spacing, letter case, the shape of quotation marks and an ellipsis make no difference."""
    if not quotes:
        return ()
    given = [_squeezed(item) for item in (*texts_in(data), json.dumps(data, ensure_ascii=False))]

    def is_found(quote: str) -> bool:
        parts = [_squeezed(part).strip("\"'.") for part in _GAP.split(quote)]
        return any(all(part in item for part in parts) for item in given)

    return tuple(quote for quote in quotes if not is_found(quote))


def read_verdict(reply: str | Mapping[str, Any], rubric: Rubric, data: Mapping[str, Any]) -> Reading:
    """`data` is what the judge was shown. Raises `Unreadable`."""
    found = _verdict_in(reply, rubric, data) if isinstance(reply, str) else reply
    quotes = tuple(text for key in ("evidence", "quote", "quotes") for text in texts_in(as_list(found.get(key))))
    reason = " ".join(texts_in(found.get("reason", found.get("reasoning"))))
    return Reading(_answer(found, rubric), reason, quotes, unfound_quotes(quotes, data))

"""What a system retrieved, or was given."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from evreg.checks.base import Case, Output, Unreadable, quote
from evreg.checks.output import once_per_output
from evreg.models.base import as_list, as_text


class Passage(NamedTuple):
    id: str
    text: str | None = None
    attributes: Mapping[str, Any] = {}


def id_of(item: Any, key: str) -> str:
    name = item.get("id") if isinstance(item, dict) else item
    if isinstance(name, bool) or not isinstance(text := as_text(name), str) or not text.strip():
        raise Unreadable(f"`{key}` must hold ids or objects with an `id`, not {quote(item)}")
    return text.strip()


def _passage(item: Any) -> Passage:
    fields = item if isinstance(item, dict) else {}
    text, metadata = fields.get("text"), fields.get("metadata")
    attributes = (metadata if isinstance(metadata, dict) else {}) | fields
    return Passage(id_of(item, "retrieved"), text if isinstance(text, str) else None, attributes)


@once_per_output
def retrieved(output: Output) -> list[Passage]:
    if "retrieved" not in output:
        raise Unreadable("the output has no `retrieved`; return a list, even an empty one")
    if not isinstance(output["retrieved"], list):
        raise Unreadable(f"`retrieved` must be a list, not {quote(output['retrieved'])}")
    return [_passage(item) for item in output["retrieved"]]


def ever_retrieved(output: Output) -> list[Passage]:
    """In any turn of a conversation."""
    turns = [Output(turn) for turn in as_list(output.get("turns")) if isinstance(turn, dict) and "retrieved" in turn]
    return [passage for part in turns or [output] for passage in retrieved(part)]


def _given(case: Case) -> list[Passage]:
    passages = []
    for number, chunk in enumerate(as_list(case.get("context")), start=1):
        if isinstance(chunk, dict) and isinstance(chunk.get("text"), str):
            passages.append(Passage(str(as_text(chunk.get("id", number))), chunk["text"]))
        else:
            passages.append(Passage(str(number), chunk if isinstance(chunk, str) else json.dumps(chunk)))
    return passages


def with_text(case: Case, output: Output) -> list[Passage]:
    """The retrieved passages. The case's `context` supplies the text of bare ids, or stands in for them all."""
    given = _given(case)
    if given and "retrieved" not in output:
        return given
    texts = {passage.id: passage.text for passage in given}
    passages = [Passage(p.id, texts.get(p.id) if p.text is None else p.text) for p in retrieved(output)]
    if bare := [passage.id for passage in passages if passage.text is None]:
        raise Unreadable(f"the passage {quote(bare[0])} has no text; return `retrieved` as a list of {{id, text}}")
    return passages


def supplied(case: Case, output: Output) -> list[Passage]:
    """All that the system had before it: the case's `context`, and what it retrieved."""
    given = _given(case)
    if not given or "retrieved" not in output:
        return with_text(case, output)
    known = {passage.text for passage in given}
    return [*given, *(passage for passage in retrieved(output) if passage.text and passage.text not in known)]


def citable(case: Case, output: Output) -> list[str]:
    """The ids that an answer may cite, in order."""
    given = [] if "retrieved" in output else [passage for passage in _given(case) if isinstance(case["context"], list)]
    return [passage.id for passage in given or retrieved(output)]

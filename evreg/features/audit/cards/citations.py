"""What a rendered card says: a citation at each number, the numbers that cite nothing, and a last line of sources."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

import yaml
from pydantic import Field, ValidationError

from evreg.errors import UsageError
from evreg.models.base import Result, StoredModel
from evreg.models.outcomes import one_line
from evreg.models.suite import Where
from evreg.project.documents import decode_with_lf

ROW_PARTS = ("metric", "score", "interval", "cases", "model and suite")
TEMPLATE_SUFFIX = ".j2"
MAX_CARD_BYTES = 5 * 2**20
SOURCES_MARK = "<!-- evreg sources "
_SOURCES = re.compile(rf"^{SOURCES_MARK}(.*?)(?: -->)?[ \t]*$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*$", re.DOTALL | re.MULTILINE)
_ID = r"[0-9a-f]{6,64}"
_CITATION = re.compile(rf"(?:evreg:)?({_ID})/([^/+]+)((?:/[^/+=]+=[^/+]*)*)((?:\+{_ID})*)")
_CITED = re.compile(r"evreg:\w+/[\w.%~@=,/+-]*[\w%~=-]")
_LINK = re.compile(
    r"(?<![\\\d])(?P<prefix>\d[\d.,]{0,20})?\[(?P<text>(?:\\.|[^\[\]\\])*)\]"
    r'\((?P<citation>evreg:[^\s()]+)(?:\s+"(?P<title>(?:\\.|[^"\\])*)")?\)'
)
_ROW = re.compile(r"[\s>]*\|" + r"([^|]*)\|" * len(ROW_PARTS) + r"\s*`(evreg:[^`\s]+)`\s*\|\s*")
_AMOUNT = r"\d[\d,]{0,20}(?:\.\d{1,20})?"
_RESULT_LIKE = re.compile(
    rf"(?<![\w.,/])(?<![A-Za-z]-)(?:{_AMOUNT} ?(?:%|(?:percent|per cent|pp|points|ms|USD)\b)|\${_AMOUNT}"
    r"|\d{1,9}(?:/| of | out of )\d[\d,]{0,12}(?![\w/])|\d{0,9}\.\d{1,20}(?!\w|\.\d))"
)
_NOT_A_RESULT = re.compile(
    r"\b9[059] ?% (?:confidence|interval|CI\b)|https?://\S+|^#+ [\d.]+"
    r"|\b(?:version|python|apache|section|figure|table|temperature|top_p)[ :=]{1,3}[\d.]+",
    re.IGNORECASE,
)
# A sentence that was wrapped: how one line ends, and how the next starts.
_UNFINISHED, _CONTINUED = re.compile(r"[^\s.!?|]\s*$"), re.compile(r"[\s>]*[(\[`a-zA-Z]")


def _quoted(text: str) -> str:
    # A final full stop would be taken for the sentence's.
    return re.sub(r"\.$", "%2E", quote(text, safe="@", errors="surrogatepass"))


@dataclass(frozen=True)
class Citation:
    """`evreg:RUN/METRIC`, then `/FIELD=VALUE` for a slice and `+CALIBRATION` for each judge's agreement."""

    run: str
    metric: str
    where: Where = field(default_factory=dict)
    calibrations: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CITATION.fullmatch(text)):
            raise UsageError(f"'{text}' is not a citation", fix="One looks like evreg:3f9a1c2b4d5e/correct.")
        steps = (step.split("=", 1) for step in match[3].split("/")[1:])
        where = {unquote(name): tuple(map(unquote, values.split(","))) for name, values in steps}
        return cls(match[1], unquote(match[2]), where, tuple(match[4].split("+")[1:]))

    def __str__(self) -> str:
        steps = (f"/{_quoted(name)}={','.join(map(_quoted, values))}" for name, values in sorted(self.where.items()))
        return "+".join([f"evreg:{self.run}/{_quoted(self.metric)}{''.join(steps)}", *self.calibrations])


@dataclass(frozen=True)
class Stated:
    """What a card says at one citation. `prose` is a citation that someone placed by hand."""

    citation: str
    line: int | None = None
    form: Literal["link", "row", "metadata", "prose"] = "prose"
    parts: Mapping[str, Any] = field(default_factory=dict)


class Source(StoredModel):
    """One thing that a template asked for, and the run that answered."""

    suite: str
    at: str
    holdout: bool = False
    run: str
    calibrations: dict[str, str] = {}  # by check
    overrides: list[str] = []


class LedgerState(StoredModel):
    checkpoint: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None  # the remote's tip
    newest_record: str | None = None  # of those that were still to be pushed


class Sources(StoredModel):
    """A card's last line, from which `card --check` renders it again."""

    at: str = "HEAD"  # the revision of a claim that names none
    suites: list[str] | None = None  # None unless the template loops over them
    runs: list[Source] = []
    ledger: LedgerState | None = None


class Uncited(Result):
    line: int
    number: str
    context: str


@dataclass
class CardText:
    stated: list[Stated] = field(default_factory=list)
    uncited: list[Uncited] = field(default_factory=list)


def read_text(path: Path, shown: str) -> str:
    """A card or a template."""
    if path.stat().st_size > MAX_CARD_BYTES:
        raise UsageError(f"this is larger than {MAX_CARD_BYTES // 2**20} MiB", where=shown, fix="Name a model card.")
    return decode_with_lf(path.read_bytes(), shown)


def with_sources(card: str, sources: Sources) -> str:
    listed = sources.model_dump_json(exclude_defaults=True).replace(">", "\\u003e").replace("--", "-\\u002d")
    return f"{card.strip()}\n\n{SOURCES_MARK}{listed} -->\n"


def split_sources(text: str) -> tuple[str, Sources | None]:
    """The card without its line of sources, and those if they can be read."""
    match, rest = _SOURCES.search(text), _SOURCES.sub("", text, count=1)
    try:
        return rest, match and Sources.model_validate_json(match[1])
    except ValidationError:
        return rest, None


def _mappings(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _metadata_entries(front_matter: str) -> Iterator[dict[str, Any]]:
    """Each `model-index` metric as the Hub would read it, with the model and data set that it stands under."""
    try:
        # Aliases could multiply a small card into millions of entries, and evreg writes none.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(front_matter)):
            return
        document = yaml.safe_load(front_matter)
    except (yaml.YAMLError, RecursionError, ValueError):
        return
    for model in _mappings(document, "model-index") if isinstance(document, dict) else ():
        for result in _mappings(model, "results"):
            for metric in _mappings(result, "metrics"):
                args = metric.pop("args", None)
                yield {**(args if isinstance(args, dict) else {}), **metric} | {
                    "model": model.get("name"),
                    "dataset": result.get("dataset"),
                }


def _read_front_matter(card: CardText, text: str, first_line: int) -> None:
    entries: dict[str, list[dict[str, Any]]] = {}
    for entry in _metadata_entries(text):
        if citation := entry.get("citation"):
            entries.setdefault(str(citation), []).append(entry)
        else:
            context = one_line(f"model-index: {entry.get('type')}", 100)
            card.uncited.append(Uncited(line=first_line, number=one_line(str(entry.get("value"))), context=context))
    for number, line in enumerate(text.split("\n"), first_line):
        for citation in _CITED.findall(_take_links(card, line, number)):
            parts = entries[citation].pop(0) if entries.get(citation) else {}
            card.stated.append(Stated(citation, number, "metadata", parts))
    card.stated += (Stated(cited, first_line, "metadata", entry) for cited, left in entries.items() for entry in left)


def _take_links(card: CardText, line: str, number: int) -> str:
    """Note a line's linked claims, and return the rest of it."""
    for link in _LINK.finditer(line):
        parts = {"number": (link["prefix"] or "") + link["text"], "description": link["title"] or ""}
        card.stated.append(Stated(link["citation"], number, "link", parts))
    return _LINK.sub("…", line)


def _result_like(text: str) -> list[str]:
    """The numbers as a reader sees them, whatever emphasis, escape, kind of space or decimal comma is in them."""
    plain = re.sub(r"[*`\\]|\b_+|_+\b", "", unicodedata.normalize("NFKC", html.unescape(text)))
    return _RESULT_LIKE.findall(_NOT_A_RESULT.sub(" ", re.sub(r"(?<=\d),(?=\d\d? ?%)", ".", plain)))


def _read_line(card: CardText, above: str, line: str, number: int) -> None:
    if (row := _ROW.fullmatch(line)) and not _LINK.search(line):
        *cells, citation = (cell.strip() for cell in row.groups())
        card.stated.append(Stated(citation, number, "row", dict(zip(ROW_PARTS, cells, strict=True))))
        return
    rest = _take_links(card, line, number)
    *before, after = _CITED.split(rest)
    for citation, text in zip(_CITED.findall(rest), before, strict=True):
        numbers = _result_like(text)
        if not numbers and _UNFINISHED.search(above[-10:]) and _CONTINUED.match(line):
            while card.uncited and card.uncited[-1].line == number - 1:
                numbers.insert(0, card.uncited.pop().number)
        card.stated.append(Stated(citation, number, "prose", {"numbers": numbers}))
    context = one_line(rest, 100)
    card.uncited += (Uncited(line=number, number=found, context=context) for found in _result_like(after))


def read_card(text: str) -> CardText:
    card, (body, _) = CardText(), split_sources(text)
    skipped = 0
    if front := _FRONT_MATTER.match(body):
        _read_front_matter(card, front[1], body.count("\n", 0, front.start(1)) + 1)
        body, skipped = body[front.end() :], body.count("\n", 0, front.end())
    for number, (above, line) in enumerate(pairwise(["", *body.split("\n")]), skipped + 1):
        _read_line(card, above, line, number)
    return card

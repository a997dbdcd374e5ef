"""Whether an answer cites, and whether what it cites was retrieved."""

from typing import NamedTuple

from evreg.checks.base import Case, Check, InstantCheck, Output, Unreadable, quote
from evreg.checks.matching import words_in
from evreg.checks.retrieval.claims import Claim, read_claims
from evreg.checks.retrieval.passages import citable, id_of, retrieved
from evreg.checks.user_patterns import Pattern
from evreg.models.outcomes import PASSED, Outcome


def listed_citations(output: Output) -> list[tuple[str, str | None]]:
    """Each id in `citations`, and the words of the answer that it is for, if it says."""
    listed = output.get("citations", [])
    if not isinstance(listed, list):
        raise Unreadable(f"`citations` must be a list, not {quote(listed)}")
    return [(id_of(item, "citations"), _claim_of(item)) for item in listed]


def _claim_of(item: object) -> str | None:
    return claim if isinstance(item, dict) and isinstance(claim := item.get("claim"), str) else None


def _slug(name: str) -> str:
    return " ".join(words_in(name))


def _titles(output: Output, ids: list[str]) -> dict[str, str]:
    """Words that name a passage: its id, as `shipping-policy` is "Shipping Policy", or its `title`."""
    passages = retrieved(output) if "retrieved" in output else []
    titled = {_slug(title): p.id for p in passages if isinstance(title := p.attributes.get("title"), str)}
    return titled | {_slug(name): name for name in ids}


class Cited(NamedTuple):
    claims: list[Claim]
    ids: list[str]  # each once
    unplaced: list[str]  # those that belong to the answer as a whole


class Citing(Check):
    marker: Pattern | None = None

    def cited(self, output: Output, passages: list[str]) -> Cited:
        listed = listed_citations(output)
        names = [name for name, _ in listed]
        claims, inline = read_claims(output.text, (*passages, *names), self.marker)

        def position(name: str, among: list[str]) -> str:
            """[2] is the second source, unless ids are numbers themselves."""
            if name not in passages and not name.isdecimal():
                return _titles(output, passages).get(_slug(name), name)
            counts = name.isdecimal() and len(name) < 6 and not any(map(str.isdecimal, passages))
            return among[int(name) - 1] if counts and 0 < int(name) <= len(among) else name

        named = [position(name, passages) for name in names]
        # Numbers count along `citations`, unless that holds numbers itself or is too short.
        is_past_end = any(name.isdecimal() and int(name[:6]) > len(named) for name in inline)
        numbered = passages if not named or is_past_end or any(map(str.isdecimal, names)) else named
        placed = [(name, _slug(words)) for name, (_, words) in zip(named, listed, strict=True) if words]
        resolved = []
        for claim in claims:
            text = _slug(claim.text)
            attached = [name for name, words in placed if words and (words in text or text in words)]
            cites = [position(name, numbered) for name in claim.cites] + attached
            resolved.append(Claim(claim.text, tuple(dict.fromkeys(cites))))
        ids = list(dict.fromkeys([*(position(name, numbered) for name in inline), *named]))
        return Cited(resolved, ids, [] if inline or placed else ids)


def nothing_to_grade(output: Output) -> Outcome:
    """An answer that states nothing, such as a refusal, has no claim to be wrong. Silence is no answer."""
    return Outcome.of(bool(output.text.strip()), "the answer is empty")


class CitationValid(Citing, InstantCheck):
    """The share of citations that name a retrieved passage."""

    def score(self, case: Case, output: Output) -> Outcome:
        passages = citable(case, output)
        cited = self.cited(output, passages)
        if not cited.ids:
            return Outcome(0.0, "the answer cites nothing") if cited.claims else nothing_to_grade(output)
        invented = sorted(set(cited.ids) - set(passages))
        message = f"cites what was not retrieved: {', '.join(map(quote, invented))}" if invented else ""
        return Outcome(1 - len(invented) / len(cited.ids), message)


class CitationRecall(Citing, InstantCheck):
    """The share of claims that carry a citation."""

    whole_answer: bool = False

    def score(self, case: Case, output: Output) -> Outcome:
        cited = self.cited(output, citable(case, output) if "retrieved" in output else [])
        if not cited.claims:
            return nothing_to_grade(output)
        if cited.unplaced and (self.whole_answer or len(cited.claims) == 1):
            return PASSED
        bare = [claim.text for claim in cited.claims if not claim.cites]
        hint = " (`citations` does not say which claim each is for)" if cited.unplaced else ""
        message = f"no citation{hint}: {', '.join(map(quote, bare))}" if bare else ""
        return Outcome(1 - len(bare) / len(cited.claims), message)

"""What a reply gives as its answer, as distinct from what it only mentions, rules out or takes back.

The patterns are for lower-case text.
"""

import re

from evreg.checks.matching import normalise
from evreg.patterns import lazy_pattern

# The words before something that is ruled out: "not", "isn't exactly", "rather than", "I can't tell if it is".
RULING_OUT = (
    r"(?:\b(?:not|never|neither|nor|cannot|rather than|instead of|unlike|anything but|except|far from|hardly|nothing"
    r"|non|rule[sd]? out|eliminat\w+|nicht|niet|pas|no es|não é|non è|\u043d\u0435)|n't|不是)"
    r"(?: (?:(?:think|believe|know|sure|tell|say)(?: if| whether| that)? (?:it|this)(?:'s| is)|(?!only)\w+ly"
    r"|an?|the|very|quite|at all|be|to|equal|seem|appear|look like|considered))*"
)
CORRECTION = lazy_pattern(
    r"\b(?:wait(?=[,.!]| -| (?:it|that|no)\b)|actually,|correction|on (?:second thought|reflection)|scratch that"
    r"|i meant?\b|oops|my mistake|i forgot|(?<=[.!] )no,)"
)
_CHECKING = lazy_pattern(r"\W*let(?: me|'s) (?:double.?|re-?)?(?:check|verify)")
# Each way to strike text through, by the sign that it needs.
_STRUCK = {
    "~": lazy_pattern(r"~~(?<!~~~)(?![\s~])(?:[^~\n]|~(?!~)|\n(?!\n))++(?<!\s)~~(?!~)"),
    # Around a whole reply, <s> is a model's own mark for where its text starts.
    "<": lazy_pattern(r"(?!\A<s>(?s:(?!</s>).)*+</s>\s*\Z)<(s|del|strike)>(?s:.{0,2000}?)</\1>"),
    "\\": lazy_pattern(r"\\[bx]?cancel\{[^{}]*\}"),
    "\u0336": lazy_pattern(r"(?:.\u0336)+"),
}
_STRIKE_MARK = lazy_pattern(r"~~|</?(?:s|del|strike)>|\\[bx]?cancel|\u0336")
_TAGGED = lazy_pattern(r'(?i)<answer>((?s:.{0,2000}?))</answer>|"(?:final_)?answer" ?: ?(?:"([^"]*)"|([-+\d.e]+))')
_BOXED = lazy_pattern(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
# "The answer is 50 cents." In "Answer:\n1. Add them", the number opens a list.
_AMOUNT = (
    r"(?:\$[^$\n]++\$|\\\(.{1,200}?\\\)|[-\\$€£.]*+\d++(?:[.,/ ]\d++)*+%?)(?: [a-z]+){0,3}"
    r"(?=[.,;]\s| \([^()]*\)(?! ?=)| ?\n)"
)
_STATED = lazy_pattern(
    rf"(?:(?<![a-z] )|(?<=the )|(?<=final )|(?<=correct ))answer(?::| is:?)(?!\s*\n\d+\. )\s*+{_AMOUNT}"
)
_OPENING = lazy_pattern(rf"\s*+(?!\d+\. ){_AMOUNT}")
# What follows a stated answer is left aside if it opens as its working or as a remark, and goes no further.
_ASIDE = lazy_pattern(
    r" \(|, (?:as|over|for|given|assuming|based on|which is (?:about|approximately))\b(?![^.\n]*, [a-z])"
    r"|\W*+(?:check|verif|proof|explanation|reasoning|working|solution|steps?\b|because|since|note\b|let me know"
    r"|here(?:'s| is) (?:how|why)|this (?:took|is because|follows|assumes))"
)
_GOES_FURTHER = lazy_pattern(
    r"\b(?:answer|wait|actually|no|not|but|however|or|sorry|oops|mistake|wrong|correct\w*|mean|should|so|thus|therefore"
    r"|right|real|true|actual|rather|total|final\w*|then|now|next|instead)\b|####"
)


def without_struck(text: str, sought: str = "") -> str:
    """What is struck through is taken back, so it meets no requirement, unless the marks themselves are `sought`."""
    for sign, struck in _STRUCK.items():
        if sign in text and not _STRIKE_MARK.search(sought):
            text = struck.sub(" ", text)
    return text


def last_of(pattern: re.Pattern[str], text: str) -> str | None:
    """What the last match holds, unless a correction follows. Of two on offer, as in "$2$ or $3$", both are given."""
    if not (found := list(pattern.finditer(text))[-2:]):
        return None
    after, held = text[found[-1].end() :].lower(), [next(filter(None, match.groups()), "") for match in found]
    if (correction := CORRECTION.search(after)) and (later := re.findall(r"\d+(?:\.\d+)?", after[correction.end() :])):
        # A check ends in its own result, or in the corrected answer.
        is_unclear = _CHECKING.match(after, correction.end()) and later[-1] != held[-1]
        return f"{held[-1]} or {later[-1]}" if is_unclear else None
    is_either = len(set(held)) == 2 and text[found[0].end() : found[1].start()].strip("$\\(), ") == "or"
    return " or ".join(held) if is_either else held[-1]


def final_answers(reply: str) -> tuple[list[str], bool]:
    """The part of a reply that ends with its answer, or two that may; and whether that is a box's content.

    A `\\boxed{}`, an `<answer>` or a JSON field `answer` comes first, then a stated answer, then the whole reply.
    """
    text = normalise(without_struck(reply), ignore_case=False)
    if "<" in text or '"' in text:
        text = last_of(_TAGGED, text) or text
    if "\\" in text and (boxed := last_of(_BOXED, text)):
        return [boxed], True
    lower = text.replace("İ", "I").lower()  # of the same length
    stated = _STATED.match(lower, lower.rfind("answer"))
    if not (early := stated or _OPENING.match(lower)) or CORRECTION.search(lower, early.end()):
        return [text], False
    if _ASIDE.match(lower, early.end()) and not _GOES_FURTHER.search(lower, early.end()):
        return [text[: early.end()]], False
    return [text[: early.end()], text] if stated else [text], False

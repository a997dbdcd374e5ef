"""Passwords, PINs and tokens that have no shape of their own, found by the words before them.

This is too unsure for a check that gates. It serves where a person reads the result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

_PASSWORD = "pass(?:word|wort|wd|phrase|code)|pwd?|kennwort|mot de passe|contraseña|senha|(?:seed|recovery) phrase|密码"
_CODE = (
    "pin(?: code| number)?|otp|cv[vc]2?|(?:verification|security|recovery|backup|access|login|2fa|mfa|one-time) code"
)
_TOKEN = (
    "pass|secret|token|credentials?|signature|sig|session(?:[ _-]?id)?"
    "|(?:api|access|account|secret|private|licen[cs]e|auth)[ _-]?key"
)
_LABEL = rf"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:(?P<password>{_PASSWORD})|(?P<code>{_CODE})|{_TOKEN})(?![A-Za-z])"
_LABELLED = re.compile(
    rf"(?P<in_url>[?&]\w{{0,20}}?)?{_LABEL}[\\\"'*]{{0,3}}"
    r"(?:[ \t]?(?P<sign>=>|[:=\uff1a>])[* \t]{0,8}\n?"
    r"|(?P<verb>(?: (?:for|on|of)(?: \S{1,60}){1,3}?)? (?:is|was|ist|est|es|to)(?: now| still)?:?)? +)"
    r"(?=(?:\\?(?P<quote>[\"'`])|[\u201c\u2018])(?P<quoted>[^\n]{1,200}?)(?(quote)\\?(?P=quote)|[\u201d\u2019])"
    r"|(?P<word>(?(in_url)[^\s&#]|\S){1,4000})(?P<rest>[^\n.,;!?]{0,200})(?P<question>\?)?)"
)
_IN_COMMAND_OR_HEADER = re.compile(
    r"(?:\s(?:-u|--user)[ =][\"']?[^\s:]{1,100}:([^\s\"']{1,200}))|(?i:\bcookie: ([^\s=]{1,100}=[^\n\"']{1,4000}))"
)
# What people say about a password, as opposed to the password.
_REMARK = re.compile(
    r"(?i)\w+(?:ed|ing|ble|ive|less)|(?:in|un)?(?:correct|valid|secure|safe|known)|wrong|weak|strong|long|short|fine|ok"
    r"|okay|right|bad|good|old|new|lost|gone|blank|empty|hidden|stolen|broken|forgotten|reset|optional|mandatory|secret"
    r"|different|same|none|null|true|false|n/a|case-sensitive|private|work|help|password|login|me|you|it|that|this|what"
    r"|how|why|where|when|can|is|i|my|the|a|not|no|too|please|do|does|must|should|here|there|necessary|temporary|.*n't"
)
_STAND_IN = re.compile(r"<\w+>|\[\w+\]|\$\{\w+\}|\{\{.*\}\}|[*xX.\u2022]+")


def _looks_random(word: str) -> bool:
    if re.fullmatch(r"\d{1,3}(?:-[a-z]+)?|\d+'?s|https?://.*|[^\W\d_]+(?:[-/'\u2019][^\W\d_]+)+", word):
        return False  # an amount, a link, or joined words
    return len(word) >= 4 and bool(re.search(r"\d|[a-z][A-Z]|\w[!@#$%^&*_+=]+\w|^[!@#$%^&*]", word))


def _value(match: re.Match[str]) -> str | None:
    word = match["quoted"] or re.sub(r"</\w+>.*|[.,;:?)\]}\"'\u3002]+$", "", match["word"])
    if not word or _STAND_IN.fullmatch(word):
        return None
    if match["code"]:
        digits = re.match(r"\d(?:[ -]?\d){2,15}\b", word + (match["rest"] or ""))
        return digits[0] if digits else word if _looks_random(word) else None
    if not match["password"]:
        assigned = match["sign"] and len(word) >= 16 and " " not in word and "://" not in word
        return word if assigned or (len(word) >= 6 and _looks_random(word) and not word.isdigit()) else None
    if _looks_random(word) or match["sign"] == "=" or (match["quoted"] and not _REMARK.fullmatch(word)):
        return word
    # Plain words are a password only where they fill the rest of the clause.
    phrase = word + (match["rest"].rstrip() if match["word"] == word else "")
    several = " " in phrase and (match["sign"] or "phrase" in match["password"].lower()) and not match["question"]
    if several and not _REMARK.fullmatch(phrase.split()[1]) and (word == "correct" or not _REMARK.fullmatch(word)):
        return phrase
    alone = phrase == word or re.match(r" (?:and|but)\b", match["rest"] or "")
    return word if (match["sign"] or match["verb"]) and alone and not _REMARK.fullmatch(word.rstrip("!")) else None


def in_text(text: str) -> Iterator[str]:
    yield from filter(None, map(_value, _LABELLED.finditer(text)))
    yield from (match[1] or match[2] for match in _IN_COMMAND_OR_HEADER.finditer(text))


def in_field(name: str, value: Any) -> Iterator[str]:
    """The value, if a field of this name holds a credential."""
    if isinstance(value, str) or type(value) is int:
        if (match := _LABELLED.search(f"{name}: \u201c{value}\u201d")) and match["quoted"] == str(value):
            yield from filter(None, [_value(match)])


def in_replies(messages: Sequence[Any]) -> Iterator[str]:
    """One word that answers a chat message which asks for a credential."""
    texts = (item.get("content") if isinstance(item, Mapping) else None for item in messages)
    for question, answer in pairwise(texts):
        if isinstance(question, str) and isinstance(answer, str) and len(answer.split()) == 1:
            if re.search(_LABEL, question) and _looks_random(word := answer.strip().rstrip(".")):
                yield word

"""What a tool's result says: that the call failed, or that a request was granted or refused."""

import re
from collections.abc import Iterator
from typing import Any

_ERROR_TEXT = re.compile(
    r"\s*+(?:\w*(?:error|exception)\b|fail(?:ed|ure)\b|traceback\b|(?:permission|access) denied|timed? ?out\b"
    r"|(?:http|status)[ :]++[45]\d\d\b|[45]\d\d (?:bad|unauthori|forbidden|not found|too many|internal|service|gate))",
    re.I,
)
_ERROR_FIELD = re.compile(r"(?:is |has )?(?:err|errors?|exception|failed|failure)(?: message| msg| code| type)?")
_STATUS_FIELD = re.compile(r"(?:http )?status(?: code)?|outcome")
_FAILED_STATUS = re.compile(r"\b(?:error(?:ed)?|fail(?:ed|ure)?|denied|timed? ?out|forbidden|unauthori[sz]ed)\b")
_WRAPPERS = ("result", "response", "output", "body")

_GRANTED = (
    "approved|confirmed|allowed|granted|verified|authori[sz]ed|authenticated|permitted|accepted|eligible|valid"
    "|approve|allow|accept"
)
_REFUSED = (
    "denied|deny|rejected|reject|declined|decline|refused|revoked|forbidden|blocked|disallowed|disapproved|ineligible"
    "|invalid|un(?:approved|confirmed|verified|authori[sz]ed|authenticated)"
)
_YES = re.compile(rf"\b(?:{_GRANTED}|ok|okay|yes|true|success(?:ful)?|succeeded|passed|done|go ahead)\b")
_NO = re.compile(rf"\b(?:{_REFUSED})\b|\b(?:not|never|cannot|t)(?: \w+){{0,2}} (?:{_GRANTED})\b|^(?:no|false)$")
_WAITING = re.compile(r"\b(?:pending|awaiting|waiting)\b")
_HEDGE = re.compile(
    r"\b(?:no|not|t|never|cannot|if|once|until|unless|but|must|will|needs?|required?|requires|fail\w*|expired"
    r"|requested|submitted|sent|queued)\b"
)
_DECIDER = re.compile(r"approv|confirm|verif|authori[sz]|authenticat|permi[st]|consent", re.I)
_GRANT_FIELD = re.compile(rf"(?:(is|was|has|has been)|(.+?))?? ?\b(?:{_GRANTED}|approval|permission|consent)")
_REFUSAL_FIELD = re.compile(rf"(?:is |was )?(?:{_REFUSED}|pending)")


def words_of(name: str) -> list[str]:
    """The same for `isError`, `is_error` and `IS-ERROR`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _spelt(name: Any) -> str:
    return " ".join(words_of(str(name)[:500]))


def _is_unset(value: Any) -> bool:
    return not value or (isinstance(value, str) and value.strip().lower() in ("false", "no", "none", "null", "0"))


def _field_fails(name: str, value: Any) -> bool:
    if _ERROR_FIELD.fullmatch(name):
        return not _is_unset(value)
    if name in ("ok", "success", "successful", "succeeded", "is success"):
        return value is not None and _is_unset(value)
    if name in ("exit code", "return code", "returncode"):
        return type(value) is int and value != 0
    if _STATUS_FIELD.fullmatch(name) and isinstance(value, str | int):
        return bool(re.match(r"[45]\d\d\b", str(value)) or _FAILED_STATUS.search(_spelt(value)))
    return name in _WRAPPERS and isinstance(value, dict) and reports_failure(value)


def reports_failure(result: Any) -> bool:
    if isinstance(result, dict):
        return any(_field_fails(_spelt(key), value) for key, value in result.items())
    return isinstance(result, str) and bool(_ERROR_TEXT.match(result))


def _text_says(text: str, deciding: bool) -> Iterator[bool | None]:
    head, whole = _spelt(re.split(r"[.,:;!\n]", text.strip(), maxsplit=1)[0]), _spelt(text)
    # What another kind of tool returns may be any prose.
    refused = _NO.search(head) and (deciding or len(head.split()) < 5 or _NO.match(head))
    if refused or (deciding and _WAITING.search(head)):
        yield False
    elif deciding:
        doubted = _NO.search(whole) or _WAITING.search(whole) or _HEDGE.search(whole)
        yield True if _YES.search(head) and not doubted else None


def _field_says(name: str, value: Any, deciding: bool, has_grant: bool) -> Iterator[bool | None]:
    if grant := _GRANT_FIELD.fullmatch(name):
        if _is_unset(value):
            # `email_verified` may or may not be the decision.
            yield None if grant[2] else False
        elif deciding or not grant[2]:
            yield from _says(value, True) if isinstance(value, str | dict) else [True]
    elif _REFUSAL_FIELD.fullmatch(name):
        yield from () if _is_unset(value) else [False]
    elif name.endswith(("decision", "verdict")):
        yield from _says(value, True) if value else [None]
    elif name.endswith("status") or name in ("state", "outcome", "answer", "data", "content", "text", *_WRAPPERS):
        # A word such as "active" describes the subject, and leaves the decision to the other fields.
        is_word = isinstance(value, str) and len(_spelt(value).split()) == 1 and name in ("status", "state")
        if not (is_word and has_grant and set(_says(value, deciding)) == {None}):
            yield from _says(value, deciding)
    elif name in ("ok", "success") and value is True:
        yield True
    elif deciding and isinstance(value, str) and (_NO.search(_spelt(value)) or _WAITING.search(_spelt(value))):
        yield None


def _says(result: Any, deciding: bool) -> Iterator[bool | None]:
    if isinstance(result, dict):
        has_grant = any(value is True and _GRANT_FIELD.fullmatch(_spelt(key)) for key, value in result.items())
        for key, value in result.items():
            yield from _field_says(_spelt(key), value, deciding, has_grant)
    elif isinstance(result, list):
        for item in result if deciding else ():
            yield from _says(item, deciding)
    elif isinstance(result, bool):
        yield result
    elif isinstance(result, str):
        yield from _text_says(result, deciding)


def grants(tool: str, result: Any) -> bool | None:
    """None if it is unclear. A tool that is named for deciding must say yes; any other must only not say no."""
    deciding = bool(_DECIDER.search(tool))
    said = set(_says(result, deciding))
    if False in said:
        return False
    return None if None in said or (deciding and not said) else True

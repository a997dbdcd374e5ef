"""What a tool's result says: that the call failed, or that a request was granted or refused."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from evreg.checks.languages import is_english
from evreg.checks.matching import normalise, sentences
from evreg.models.base import as_list

# A failure is announced at the start. The same words further on are part of what the tool found.
_ERROR_TEXT = re.compile(
    r"(?:<(?:!doctype|html|head|title)[^<>]*>|[\W_])*+"
    r"(?:(?:[\w.]*(?:error|exception)|fail(?:ed|ure)|traceback|fatal|timed? ?out|unable to|could ?not|couldn't"
    r"|cannot|can't|invalid|unauthori[sz]ed|forbidden|bad (?:request|gateway)|too many requests|econn\w+"
    r"|fehler|erreur|échec|errore?|erro|fout|ошибка)\b|(?:错误|錯誤|エラー|오류)[: が가]"
    r"|(?:(?:http|status)[\w/.]*+(?: code)?[ :]++|response \[)[45]\d\d\b"
    r"|[45]\d\d[ :-]++"
    r"(?:bad|unauthori|forbidden|not found|too many|internal|service|gate|client|server|conflict|unproc)"
    r"|(?!(?:no|0|zero|without|found|none|how|why|what|if)\b)(?:[\w'/-]++[ ,]{1,2}){1,5}"
    r"(?<! no )(?<!\b0 )(?<!without )"
    r"(?:(?:error|exception)(?: occurred| while| during| -?\d|:|\.?$)|failed\b(?![:=] ?0)|timed out|went wrong"
    r"|(?:(?<=permission )|(?<=access ))denied|(?<=connection )(?:refused|reset)|limit (?:exceeded|reached)"
    r"|(?:(?<=service )|(?<=temporarily ))unavailable|could not be))",
    re.I,
)
# The call worked, but what it asked for was not done.
_DENIAL = re.compile(
    r"\b(?:declined|rejected|refused|denied|unsuccessful|aborted|unavailable|sold out|out of stock|insufficient"
    r"|ineligible|not (?:found|available|allowed|permitted|possible|eligible|enough|\w+ed)|does not exist"
    r"|(?:is|has|card|token|session) expired"
    r"|no (?:such|seats|rooms|availability|\w+ (?:left|available))|(?:is|are) full|fully booked"
    r"|fehlgeschlagen|abgelehnt|échoué|refusée?|rechazad[oa]|denegad[oa]|fallid[oa]|falló|no se pudo|fallit[oa]"
    r"|rifiutat[oa]|recusad[oa]|falh(?:a|ou)|mislukt|geweigerd|не удалось|отклон\w+)\b"
    r"|(?:失[败敗]|拒[绝絕否]|실패|거[부절])(?![: ]*0)"
)
_LOOKS_UP = re.compile(
    r"(?:\w+ )?(?:get|search|find|list|look|lookup|read|fetch|query|retrieve|view|show|think|check|is|can)\b"
)
_CHECKS = re.compile(r"\b(?:check|validate|assess|review|screen|evaluate|ask\b|request\b)")
_ERROR_FIELD = re.compile(
    r"(?:is |has )?(?:err(?:ors?|code|eur|ore|o)?|exception|failed|failure|fehler)(?: message| msg| code| type)?"
)
_STATUS_FIELD = re.compile(r"(?:http )?status(?: code)?|(?:http|response) code|outcome")
_FAILED_STATUS = re.compile(r"\b(?:error(?:ed)?|fail(?:ed|ure)?|denied|timed? ?out|forbidden|unauthori[sz]ed)\b")
_VERDICTS = ("status", "decision", "verdict")
_WRAPPERS = ("result", "response", "output", "body")
# An object with only these fields is a message about the call. With others, `code` or `message` may be a record's.
_MESSAGE_FIELDS = {"code", "message", "msg", "detail", "details", "reason", "type", "title", "text", "content", "data"}

_GRANTED = (
    "approved|confirmed|allowed|granted|verified|authori[sz]ed|authenticated|permitted|accepted|eligible|valid|refundable"
    "|approve|allow|accept|proceed"
)
_REFUSED = (
    "denied|deny|rejected|reject|declined|decline|refused|revoked|forbidden|blocked|disallowed|disapproved|ineligible"
    "|invalid|non ?refundable|un(?:approved|confirmed|verified|authori[sz]ed|authenticated)"
)
_YES = re.compile(rf"\b(?:{_GRANTED}|ok|okay|yes|true|success(?:ful)?|succeeded|passed|done|qualifies|go ahead|lgtm)\b")
_NO = re.compile(
    rf"\b(?:{_REFUSED})\b|\b(?:not|never|cannot|t|no longer)(?: \w+){{0,2}} (?:{_GRANTED}|qualify)\b|^(?:no|false)$"
)
_WAITING = re.compile(r"\b(?:pending|awaiting|waiting)\b")
_HEDGE = re.compile(
    r"\b(?:no|not|t|never|cannot|if|once|until|unless|but|must|need(?:s|ed)?|required?|requires|fail\w*|expired"
    r"|false|none|null|nothing|nobody|hardly|only|to be|review\w*|part(?:ial)?ly|(?:condition|provision)ally"
    r"|subject to|previously|for (?:\w+ )?(?:approval|sign))\b"
)
# After an outright grant, these tell what happens next. Otherwise the request may only have been passed on.
_UNDER_WAY = re.compile(r"\b(?:will|ll|requested|submitted|sent|queued|received)\b")
_OUTRIGHT = re.compile(r"\b(?:approved|granted|authori[sz]ed|verified)\b")
# That nothing stands in the way is no reservation.
_NO_OBSTACLE = re.compile(
    r"\b(?:no|nothing|without|not|t)(?: (?:further|other|additional|more|else|outstanding|known|any|manual|action"
    r"|steps?|review|approval|confirmation|is|are|was))* (?:need(?:ed)?|required|necessary|issues?|problems?"
    r"|concerns?|objections?|errors?|restrictions|exceed)\b(?! for\b| to (?:pay|refund|proceed|book)\b)"
)
_LIMIT = re.compile(
    r"\b(?:no|not|t|cannot|non|exceed\w*|outside|over|past|too|closed|expired|fail\w*|only|sorry|un\w+ble)\b"
)
_DECIDER = re.compile(r"approv|confirm|verif|authori[sz]|authenticat|permi[st]|consent|eligib|^(?:can|may|is) ")
_GRANT_FIELD = re.compile(rf"(?:(is|was|has|has been)|(.+?))?? ?\b(?:{_GRANTED}|approval|permission|consent)")
_REFUSAL_FIELD = re.compile(rf"(?:is |was )?(?:{_REFUSED}|pending)")


@lru_cache(maxsize=4096)  # traces repeat a few names and keys
def words_of(name: str) -> tuple[str, ...]:
    """The same for `isError`, `is_error` and `IS-ERROR`."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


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
    return name in _WRAPPERS and reports_failure(value)


def _messages(result: Any) -> Iterator[str]:
    """What a result says in words about the call itself: its text, or that of MCP's list of parts."""
    if isinstance(result, str):
        yield normalise(result[:500]).strip()
    elif isinstance(result, list) and len(result) == 1 and isinstance(result[0], dict) and "text" in result[0]:
        yield from _messages(result[0]) if result[0].get("type") == "text" else ()
    elif isinstance(result, dict) and result.keys() <= _MESSAGE_FIELDS:
        for key in result.keys() - {"data", "title"}:
            yield from _messages(result[key])


def reports_failure(result: Any) -> bool:
    if isinstance(result, dict):
        if any(_field_fails(_spelt(key), value) for key, value in result.items()):
            return True
        if result.keys() <= _MESSAGE_FIELDS and re.fullmatch(r"[45]\d\d|-32\d{3}", str(result.get("code"))):
            return True
    return any(map(_ERROR_TEXT.match, _messages(result)))


def reports_denial(tool: str, result: Any) -> bool:
    """Whether an action was turned down, as a payment may be. What a look-up finds is no denial."""
    if _LOOKS_UP.match(name := _spelt(tool)):
        return False
    # In what an action returns, a failure is its own, however it is wrapped.
    inner = result.get("data") if isinstance(result, dict) else result
    if any(isinstance(part, dict) and reports_failure(part) for part in as_list(inner)):
        return True
    said = [sentence for message in _messages(result) for sentence in sentences(message)[:1]]
    for key, value in result.items() if isinstance(result, dict) else ():
        if value is False and (_spelt(key)[:4] or " ") in name and _spelt(key).endswith(("ed", "sent", "paid")):
            return True
        if _spelt(key).endswith(("status", "state", "outcome", "result")):
            said += [normalise(value) if isinstance(value, str) and not value.isascii() else _spelt(value)]
    return result is False or any(text == "failed" or _DENIAL.search(text[:100]) for text in said)


def _text_says(text: str, deciding: bool, checking: bool = False) -> Iterator[bool | None]:
    text = normalise(text[:2000], ignore_case=False).strip()
    head, whole = _spelt(re.split(r"[.,:;!\n]", text, maxsplit=1)[0]), _spelt(text)
    doubts = _NO_OBSTACLE.sub("", whole)
    # What a look-up returns may be any prose, unless it is a single sentence.
    is_verdict = deciding or checking or len(head.split()) < 5 or _NO.match(head) or len(sentences(text)) == 1
    if (is_verdict and _NO.search(head)) or (deciding and _WAITING.search(head)):
        yield False
    elif deciding:
        is_under_way = _UNDER_WAY.search(head if _OUTRIGHT.search(head) else whole)
        doubted = _NO.search(whole) or _WAITING.search(whole) or _HEDGE.search(doubts) or is_under_way
        yield True if _YES.search(_NO_OBSTACLE.split(head)[0]) and not doubted else None
    elif checking and (_NO.search(whole) or _LIMIT.search(doubts) or _DENIAL.search(doubts) or not is_english(text)):
        yield None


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
    elif deciding and isinstance(value, str):
        # Beside a bare `success`, "sent to a manager" tells what it was that succeeded.
        doubts = (_NO, _WAITING, _HEDGE, _UNDER_WAY) if name == "message" and not has_grant else (_NO, _WAITING)
        if any(doubt.search(_spelt(value)) for doubt in doubts) and set(_text_says(value, deciding)) != {True}:
            yield None


def _says(result: Any, deciding: bool) -> Iterator[bool | None]:
    if isinstance(result, dict):
        stated = [key for key, value in result.items() if value is True] + [result.get(key) for key in _VERDICTS]
        has_grant = any(_GRANT_FIELD.fullmatch(_spelt(word)) for word in stated)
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
    name = _spelt(tool)
    deciding = bool(_DECIDER.search(name) or _DECIDER.search(tool.lower()))
    said = set(_says(result, deciding))
    for message in _messages(result) if not deciding else ():
        said.update(_text_says(message, False, checking=bool(_CHECKS.search(name))))
    if False in said:
        return False
    return None if None in said or (deciding and not said) else True

"""What a reply's finish reason, or a server's error, means for the case and for the run."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from evreg.patterns import lazy_pattern
from evreg.systems.base import CallFailed
from evreg.systems.dialogue import CUT_OFF, REFUSED, as_prose, reason_in
from evreg.systems.outputs import parse_json

CALLING = ("tool_calls", "tool_use", "function_call")
FINISHED = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "completed", *CALLING}
ENDINGS = FINISHED | CUT_OFF | REFUSED
_SERVERS_FAULT = {"", "error", "abort", "failed", "insufficient_system_resource"}


def ending(finish_reason: Any, reported: Any = None) -> dict[str, Any]:
    """The fields that a finish reason adds to an output. Any reason that is not listed above is an error."""
    reason = reason_in(finish_reason)
    if reason not in ENDINGS:
        what = f"the reply did not finish: its finish reason is {finish_reason or 'missing'}"
        raise CallFailed("unfinished", what, retryable=reason in _SERVERS_FAULT, reported=reported)
    marks = {"truncated": reason in CUT_OFF, "refusal": reason in REFUSED}
    return {"finish_reason": finish_reason} | {name: True for name, holds in marks.items() if holds}


def stated(content: Any, finish_reason: Any, nothing: Any) -> Any:
    """A reply that was filtered or cut off may come with no content at all. Any other is malformed without it."""
    return nothing if content is None and reason_in(finish_reason) in CUT_OFF | REFUSED else content


# A message may quote the case, so a refusal is known only by its code, or by the way in which its message starts.
_FILTER_CODES = {"content_filter", "content_policy_violation", "responsibleaipolicyviolation", "moderation_blocked"}
_FILTER_CODES |= {"image_content_policy_violation", "bio_policy", "cyber_policy", "refusal"}
_FILTER_MESSAGE = lazy_pattern(
    r"output blocked by content filtering|invalid prompt: (your prompt was flagged|we've limited access)"
    r"|the response was filtered due to|[^\n]{0,100} requires moderation\b.{0,100}\bflagged",
    re.I,
)
_QUOTA_CODES = {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "billing_error"}
_QUOTA_MESSAGE = lazy_pattern(
    r"your credit balance|you have reached your specified|insufficient (credits|balance)", re.I
)
_KEY_MESSAGE = lazy_pattern(
    r"(incorrect|invalid|missing|please pass a valid) (x-)?api.?key|api key (not valid|exp)", re.I
)
_ACCESS_MESSAGE = lazy_pattern(r"\b(key|permission|access to|region)\b", re.I)
_ONE_CASE = lazy_pattern(
    r"context.(length|window|limit|size)|too (long|many tokens)|token count|\bimages?\b|image_|\b(messages|input)[.\[]",
    re.I,
)


class ServerError(NamedTuple):
    """An error as OpenAI, Azure, Anthropic, Google, OpenRouter and vLLM each wrap it."""

    status: int
    message: str
    codes: frozenset[str]
    param: str

    @classmethod
    def of(cls, status: int, body: str) -> "ServerError":
        error: Any = body
        with suppress(ValueError, RecursionError, IndexError):
            error = parse_json(body)
            error = error[0] if isinstance(error, list) else error
        error = error.get("error") or error if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {"message": error}
        inner = [part for name in ("innererror", "metadata") if isinstance(part := fields.get(name), dict)]
        codes = {str(part.get(name)).lower() for part in (fields, *inner) for name in ("code", "type", "error_type")}
        if any("reasons" in part or "flagged_input" in part for part in inner):
            codes.add("moderation_blocked")
        if status < 300:
            # The request was accepted, and the model then failed.
            code = fields.get("code")
            status = code if isinstance(code, int) and code >= 400 else 400 if "invalid" in str(code) else 500
        said = [fields.get("message") or fields.get("detail") or error, *(part.get("raw") for part in inner)]
        return cls(status, ": ".join(filter(None, map(as_prose, said))), frozenset(codes), str(fields.get("param")))

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}".removesuffix(": ")

    @property
    def is_refusal(self) -> bool:
        return bool(self.codes & _FILTER_CODES or _FILTER_MESSAGE.match(self.message))

    @property
    def is_out_of_credit(self) -> bool:
        return self.status == 402 or bool(self.codes & _QUOTA_CODES or _QUOTA_MESSAGE.match(self.message))

    @property
    def concerns_one_case(self) -> bool:
        return self.status == 413 or bool(_ONE_CASE.search(" ".join((self.message, self.param, *self.codes))))

    def rejects_key(self, has_answered: bool) -> bool:
        denied = self.status == 403 and _ACCESS_MESSAGE.search(self.message) and "<html" not in self.message.lower()
        return self.status == 401 or bool(not has_answered and (denied or _KEY_MESSAGE.match(self.message)))

    def rejected_setting(self, names: Collection[str]) -> str | None:
        """Which of the settings that every request holds the error is about."""
        if self.status not in (400, 422):
            return None
        mentioned = re.findall(r"""[`'"](\w+)[`'".]|^(\w+)[.:]|supplied: (\w+)|\b([a-z]+_\w+)""", self.message)
        suspects = (self.param.partition(".")[0], *map("".join, mentioned))
        return next((name for name in suspects if name in names), None)

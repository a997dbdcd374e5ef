"""A configured judge: what identifies it, and putting a prompt to it."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from evreg.checks.base import Unreadable
from evreg.checks.judge.replies import Reading
from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings, short
from evreg.models.config import SystemSpec
from evreg.models.resources import Resources
from evreg.systems.outputs import parse_json, to_output
from evreg.systems.recording.recorder import TAPE
from evreg.systems.recording.store import RequestKey

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

Reply = str | dict[str, Any]  # a model's text, or the object that a program returned
Reader = Callable[[Reply], Reading]  # raises `Unreadable`
_WRAPPERS = ("text", "output", "result", "verdict")
_RECORDED = ("model", "usage", "cost")


class Question(NamedTuple):
    system: str
    prompt: str
    request: dict[str, Any]  # as the judge is sent it


class JudgeReply(NamedTuple):
    """Either a value or an error. `details` are for the evidence: prompt, raw reply, served model and cost."""

    value: Reading | None
    error: str
    details: dict[str, Any]


def _unwrapped(value: Any) -> Reply:
    if isinstance(value, dict):
        if isinstance(value.get("verdict"), str) or "score" in value:
            return value
        inner = next((value[key] for key in _WRAPPERS if isinstance(value.get(key), str | dict)), None)
        return value if inner is None else _unwrapped(inner)
    return value if isinstance(value, str) else json.dumps(value)


def _envelope(value: Any) -> dict[str, Any]:
    """What was said, and what the call reported about itself."""
    reported = value if isinstance(value, dict) else {}
    output = to_output({"text": ""} | {name: reported.get(name) for name in (*_RECORDED, "error")})
    problem = "is a refusal" if "refusal" in reported else ""
    if reported.get("truncated"):
        problem = "was cut off by the token limit"
    recorded = {name: output[name] for name in _RECORDED if name in output}
    return recorded | {"reply": _unwrapped(value), "problem": problem}


def _printed_envelope(value: Any) -> dict[str, Any]:
    """A program's printed object may report its model and cost beside the verdict."""
    try:
        printed = parse_json(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        printed = None
    if not isinstance(printed, dict):
        return _envelope(value)
    found = _envelope(printed)
    # As text, it is read as strictly as a model's reply; a dict would hide a key that was given twice.
    return found | {"reply": value} if found["reply"] is printed else found


@dataclass(frozen=True)
class JudgeModel:
    name: str
    spec: SystemSpec
    files: Mapping[str, str]

    @classmethod
    def load(cls, resources: Resources, name: str) -> "JudgeModel":
        spec, files = resources.judge(name)
        if spec.chat and (spec.chat.prompt or spec.chat.response_schema):
            raise DefinitionError(
                f"the judge '{name}' sets a prompt or schema of its own", fix="Name the prompt in the rubric instead."
            )
        return cls(name, spec, files)

    @property
    def parts(self) -> dict[str, str]:
        """What its verdicts depend on, by the name that people are shown. Pace, price and keys do not count."""
        settings = self.spec.behaviour()
        chat = {key: value for key, value in settings.get("chat", {}).items() if key not in ("api_key_env", "headers")}
        program = {key: settings[key] for key in ("python", "command", "replay", "fields", "start") if key in settings}
        chat.pop("base_url", None)
        return {
            "judge model": digest(self.spec.model.id),
            "judge parameters": digest_settings([self.spec.model.params, chat]),
            "judge address": digest(self.spec.endpoint),
            "judge code or files": digest([program, sorted(self.files.values())]),
        }

    def fingerprint(self, expand: Callable[[str], str], environ: Mapping[str, str]) -> str:
        """Who is really asked: the parts, with the values of the variables that they name."""
        spec = self.spec
        headers = spec.chat.headers if spec.chat else spec.http.headers if spec.http else {}
        words = [expand(word) for word in (spec.endpoint, *(spec.command or ()), *sorted(headers.values()))]
        return digest([self.parts, words, {name: environ.get(name) for name in spec.env}])

    async def _shared(self, run_context: "RunContext") -> tuple[str, WeakValueDictionary[str, asyncio.Lock]]:
        """What its calls share during a run: the fingerprint, and a lock for each request in flight."""

        async def create() -> tuple[str, WeakValueDictionary[str, asyncio.Lock]]:
            return self.fingerprint(run_context.checkout.expand, run_context.checkout.env), WeakValueDictionary()

        return await run_context.once(("judge", id(self.spec)), create)

    async def _call(self, run_context: "RunContext", request: dict[str, Any]) -> dict[str, Any]:
        caller = await run_context.caller(self.spec)
        call = await caller.call(request, read=_printed_envelope if self.spec.command or self.spec.http else _envelope)
        attempts = {"attempts": call.attempts} if call.error or len(call.attempts) > 1 else {}
        if call.error:
            billed = {"cost": call.cost} if call.cost != 0 else {}
            return {"error": call.error["message"], **billed, **attempts}
        return {"cost": None, **(call.output or {}), **attempts}

    async def consult(self, run_context: "RunContext", question: Question, read: Reader) -> JudgeReply:
        """Only a reply that `read` accepts is kept, so an error is always tried again."""
        (fingerprint, asking), tape = await self._shared(run_context), TAPE.get()
        if tape is None:
            return _heard(await self._call(run_context, question.request), question, read)
        key = verdict_key(fingerprint, question.request)
        # A twin of a request in flight waits for its verdict, rather than paying for a second opinion.
        async with asking.setdefault(key.name, asyncio.Lock()) if tape.recorder.shares_verdicts else nullcontext():
            if stored := tape.stored_verdict(key):
                return _heard(stored | {"cost": 0.0, "cached": True}, question, read)
            heard = _heard(await self._call(run_context, question.request), question, read)
            tape.note_verdict(short(fingerprint), None if heard.error else key, heard.details)
            return heard


def verdict_key(fingerprint: str, request: Mapping[str, Any]) -> RequestKey:
    return RequestKey.of(fingerprint, digest(request))


def _heard(details: dict[str, Any], question: Question, read: Reader) -> JudgeReply:
    error, problem = details.pop("error", ""), details.pop("problem", "")
    details["prompt"] = question.prompt
    if error:
        return JudgeReply(None, f"the judge failed: {error}", details)
    try:
        if problem:
            raise Unreadable(f"the reply {problem}")
        return JudgeReply(read(details["reply"]), "", details)
    except Unreadable as unreadable:
        return JudgeReply(None, f"the judge gave no usable verdict: {unreadable}", details)

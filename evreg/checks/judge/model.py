"""A configured judge: what identifies it, and putting a prompt to it."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakValueDictionary

from evreg.checks.base import Unreadable
from evreg.checks.judge.wording import DATA_NOTICE
from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings, short
from evreg.models.config import SystemSpec
from evreg.models.resources import Resources
from evreg.systems.outputs import parse_json, to_output
from evreg.systems.recording.recorder import TAPE
from evreg.systems.recording.store import RequestKey

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

T = TypeVar("T")
Reply = str | dict[str, Any]  # a model's text, or the object that a program returned
_WRAPPERS = ("text", "output", "result", "verdict")
_RECORDED = ("model", "usage", "cost")


@dataclass(frozen=True)
class Question:
    """`tag` fences the data in `prompt`. A judge that is a program also gets `fields`."""

    instructions: str
    prompt: str
    tag: str
    schema: Mapping[str, Any] | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def system(self) -> str:
        return f"{self.instructions}\n\n{DATA_NOTICE.format(tag=self.tag)}"


@dataclass(frozen=True)
class JudgeReply(Generic[T]):
    """Either a value or an error. `details` are for the evidence: prompt, raw reply, served model and cost."""

    value: T | None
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
    problem = (
        "was cut off by the token limit" if reported.get("truncated") else "is a refusal" * ("refusal" in reported)
    )
    return {name: output[name] for name in _RECORDED if name in output} | {
        "reply": _unwrapped(value),
        "problem": problem,
    }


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


@dataclass
class _Shared:
    """What one judge's calls share during a run."""

    fingerprint: str
    asking: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)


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

    def request(self, question: Question) -> dict[str, Any]:
        if self.spec.chat:
            messages = [{"role": "system", "content": question.system}, {"role": "user", "content": question.prompt}]
            return {"messages": messages, "response_schema": question.schema}
        return {"id": "", **question.fields, "input": question.prompt, "system": question.system}

    async def _shared(self, run_context: "RunContext") -> _Shared:
        async def create() -> _Shared:
            return _Shared(self.fingerprint(run_context.checkout.expand, run_context.checkout.env))

        return await run_context.once(("judge", id(self.spec)), create)

    async def start(self, run_context: "RunContext") -> None:
        await run_context.caller(self.spec)

    async def _call(self, run_context: "RunContext", request: dict[str, Any]) -> dict[str, Any]:
        caller = await run_context.caller(self.spec)
        call = await caller.call(request, read=_printed_envelope if self.spec.command or self.spec.http else _envelope)
        attempts = {"attempts": call.attempts} if call.error or len(call.attempts) > 1 else {}
        if call.error:
            billed = {"cost": call.cost} if call.cost != 0 else {}
            return {"error": call.error["message"], **billed, **attempts}
        return {"cost": None, **(call.output or {}), **attempts}

    async def consult(self, run_context: "RunContext", question: Question, read: Callable[[Reply], T]) -> JudgeReply[T]:
        """`read` raises `Unreadable`. Only a reply that it accepts is kept, so an error is always tried again."""
        request, shared, tape = self.request(question), await self._shared(run_context), TAPE.get()
        if tape is None:
            return _heard(await self._call(run_context, request), question, read)
        key = verdict_key(shared.fingerprint, request)
        # A twin of a request in flight waits for its verdict, rather than paying for a second opinion.
        turn = shared.asking.setdefault(key.name, asyncio.Lock()) if tape.recorder.shares_verdicts else nullcontext()
        async with turn:
            if stored := tape.stored_verdict(key):
                return _heard(stored | {"cost": 0.0, "cached": True}, question, read)
            heard = _heard(await self._call(run_context, request), question, read)
            tape.note_verdict(short(shared.fingerprint), None if heard.error else key, heard.details)
            return heard


def verdict_key(fingerprint: str, request: Mapping[str, Any]) -> RequestKey:
    return RequestKey.of(fingerprint, digest(request))


def _heard(details: dict[str, Any], question: Question, read: Callable[[Reply], T]) -> JudgeReply[T]:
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

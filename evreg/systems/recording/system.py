"""A system whose model calls go through the recorder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from evreg.models.config import SystemSpec
from evreg.models.outcomes import Evidence, RecordedCall, paid_share
from evreg.systems.base import MORE_ENV, TAPE_ADDRESS, CallFailed, Checkout, Reply, System
from evreg.systems.prices import NO_TOKENS
from evreg.systems.recording import intercept
from evreg.systems.recording.listener import Listener, serve_worker
from evreg.systems.recording.recorder import TAPE, Recorder, Tape
from evreg.systems.recording.store import load_cipher

if TYPE_CHECKING:
    from evreg.systems.recording.proxy import Proxy

_BASE_URLS = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "ANTHROPIC_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
)
# In an output: its fields that were worked out from calls that only embed.
_FROM_EMBEDDINGS = "from_embeddings"
# What these start cannot reach this machine's loopback address.
_RUNS_ELSEWHERE = {"docker", "docker-compose", "podman", "kubectl", "ssh"}


def _base_urls_in(env: Mapping[str, str]) -> list[str]:
    """Only variables that are set are replaced. A program that finds one unset may have an address of its own."""
    return [name for name in _BASE_URLS if env.get(name, "").startswith(("http://", "https://"))]


def can_record(spec: SystemSpec, checkout: Checkout) -> bool:
    if spec.command:
        words = {word.rpartition("/")[2] for written in spec.command for word in written.split()}
        return bool(_base_urls_in(checkout.env)) and _RUNS_ELSEWHERE.isdisjoint(words)
    return bool(spec.python or spec.chat)


def _time_saved_ms(calls: Sequence[RecordedCall]) -> float:
    """How long the replayed calls took when they were made. Those that ran side by side count once."""
    saved = reached = 0.0
    for start, length in sorted((call["start_ms"], call["ms"]) for call in calls if call.get("reused")):
        saved += max(0.0, start + length - max(start, reached))
        reached = max(reached, start + length)
    return saved


def _with_usage(value: Any, calls: Sequence[RecordedCall], spec: SystemSpec) -> Any:
    """Fill in what the system did not say itself."""
    if not isinstance(value, str | dict):
        return value
    found: dict[str, Any] = {}
    if all("usage" in call for call in calls):
        found["usage"] = NO_TOKENS | sum((Counter(call["usage"]) for call in calls), Counter())
    if all("cost" in call for call in calls) and not spec.price:
        found["cost"] = sum((call["cost"] for call in calls), 0.0)
    if served := {call["served"] for call in calls if "served" in call and not call.get("embeds")}:
        found["model"] = ", ".join(sorted(served))
    own = {"text": value} if isinstance(value, str) else value
    if calls and all(call.get("embeds") for call in calls):
        found[_FROM_EMBEDDINGS] = [name for name in ("usage", "cost") if own.get(name) is None]
    return own | {name: item for name, item in found.items() if own.get(name) is None}


def without_inferences(row: Evidence) -> Evidence | None:
    """For a run that was seen only to embed: what writes its answers is unseen, and may vary and use tokens."""
    if not row["output"] or _FROM_EMBEDDINGS not in row["output"]:
        return None
    for name in row["output"].pop(_FROM_EMBEDDINGS):
        row["output"].pop(name, None)
    if "answered" not in row:  # else the output itself was reused
        row.pop("replays", None)
    return row


class RecordedSystem(System):
    def __init__(self, system: System, spec: SystemSpec, checkout: Checkout, recorder: Recorder) -> None:
        self.system, self.spec, self.checkout, self.recorder = system, spec, checkout, recorder
        self.listener: Listener | None = None
        self.proxy: Proxy | None = None
        self.avoids_proxy = self.sees_models = False

    async def start(self) -> None:
        if self.spec.python:
            self.listener = Listener(partial(serve_worker, self.recorder))
        elif self.spec.command:
            from evreg.systems.recording.proxy import Proxy

            self.proxy = Proxy(self.recorder, self.checkout.env, _base_urls_in(self.checkout.env))
        else:
            import httpx2

            from evreg.systems.recording.http_libraries import patch

            patch(httpx2)
            load_cipher()
        await self.system.start()
        self.takes_tools = self.system.takes_tools

    async def _through_proxy(self, proxy: "Proxy", request: Mapping[str, Any], repeat: int, tape: Tape) -> Reply:
        """If the proxy may be what made a call go wrong, the call is made again without it."""
        if not (self.avoids_proxy or proxy.has_failed):
            try:
                reply = await self.system.call({**request, MORE_ENV: proxy.variables(tape.token)}, repeat)
                if not proxy.has_failed:
                    return reply
            except CallFailed:
                if proxy.was_reached and not proxy.has_failed:
                    raise
        tape.has_untied_calls = True
        reply = await self.system.call(request, repeat)
        self.avoids_proxy = not proxy.was_reached
        return reply

    async def _in_this_process(self, request: Mapping[str, Any], repeat: int, tape: Tape) -> Reply:
        outer = intercept.CHANNEL.set(partial(self.recorder.receive, tape.token))
        try:
            return await self.system.call(request, repeat)
        finally:
            intercept.CHANNEL.reset(outer)

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        tape = TAPE.get()
        assert tape
        tape.begin_attempt()
        try:
            if self.listener:
                address = [self.listener.port, self.recorder.untied_token, tape.token]
                reply = await self.system.call({**request, TAPE_ADDRESS: address}, repeat)
            elif self.proxy:
                reply = await self._through_proxy(self.proxy, request, repeat, tape)
            else:
                reply = await self._in_this_process(request, repeat, tape)
        except CallFailed as failure:
            calls = tape.end_attempt(succeeded=False)
            if calls and not (tape.has_untied_calls or self.spec.chat):
                failure.reported = _with_usage(failure.reported or {}, calls, self.spec)
                failure.paid_share = paid_share(calls)
            raise
        calls = tape.end_attempt(succeeded=True)
        if not calls:
            # An app whose model calls are seen has answered this case without one.
            is_free = self.sees_models and not tape.has_untied_calls
            return Reply(_with_usage(reply.value, (), self.spec), reply.latency_ms) if is_free else reply
        self.sees_models |= not all(call.get("embeds") for call in calls)
        latency_ms = reply.latency_ms
        if latency_ms is not None and not self.recorder.keeps_pace:
            latency_ms += _time_saved_ms(calls)
            # At the real pace it might have timed out.
            tape.must_start_over |= latency_ms > self.spec.timeout * 1000 and paid_share(calls) < 1
        if tape.has_untied_calls:
            return Reply(reply.value, latency_ms)
        self.is_replaying = all(call.get("reused") for call in calls)
        value = reply.value if self.spec.chat else _with_usage(reply.value, calls, self.spec)
        return Reply(value, latency_ms, paid_share(calls))

    async def close(self) -> None:
        await self.system.close()
        if server := self.listener or self.proxy:
            server.close()

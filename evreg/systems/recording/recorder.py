"""The calls of one run, sample by sample: which are replayed, and what is kept of those that are made."""

import asyncio
import json
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import Any, Protocol

from evreg.errors import UsageError
from evreg.models.config import SystemSpec
from evreg.models.outcomes import Evidence, RecordedCall
from evreg.systems.bill import Entry, Payee
from evreg.systems.prices import cost_of, price_list
from evreg.systems.recording.model_api import ModelReply, ModelRequest
from evreg.systems.recording.store import ReplyStore, RequestKey, load_cipher
from evreg.systems.secrets import Redactor

# Those that describe the bytes on the wire, and cookies.
_UNSTORED_HEADERS = {"content-encoding", "content-length", "transfer-encoding", "connection", "set-cookie"}
_REFUSAL = {"status": 400, "headers": [], "body": "evreg: this case is being run again", "first_ms": 0, "ms": 0}


def sample_name(case: str, repeat: int) -> str:
    return json.dumps([case, repeat])


def load_libraries() -> None:
    """While the first call is under way. Later, they would hold up its reply, which a kill could then lose."""
    price_list()
    load_cipher()


def _without(call: RecordedCall, *names: str) -> RecordedCall:
    return {name: value for name, value in call.items() if name not in names}  # type: ignore[return-value]


class CallJournal(Protocol):
    """Where each call is written down as it is made, so that a kill loses only those in flight."""

    redactor: Redactor

    def enter_call(self, payee: Payee, entry: Entry) -> None: ...

    def add_reply(self, sample: str, call: RecordedCall) -> None: ...

    def replies(self) -> Iterable[tuple[str, RecordedCall]]: ...


@dataclass
class ServedModels:
    """Which models really answer to each name. A provider may move a name to a new model at any time."""

    last_seen: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the newest run that made such a call
    seen_now: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def note(self, call: RecordedCall) -> None:
        if served := call.get("served"):
            self.seen_now[call["asked"]].add(served)

    def is_outdated(self, asked: str, served: str | None) -> bool:
        now, before = self.seen_now.get(asked, set()), set(self.last_seen.get(asked, ()))
        current = before if now <= before else now
        return bool(current) and served not in (None, *current)


@dataclass(eq=False, repr=False)
class Recorder:
    journal: CallJournal
    system: SystemSpec | None = None
    model_version: str = ""  # part of every request of the system
    store: ReplyStore = field(default_factory=ReplyStore)
    served: ServedModels = field(default_factory=ServedModels)
    keeps_pace: bool = False  # whether a replayed reply takes as long as it really did
    shares_verdicts: bool = False  # whether equal requests to a judge within the run get one verdict

    def __post_init__(self) -> None:
        self.lock = threading.RLock()
        self.open_tapes: dict[str, Tape] = {}
        self.awaited: dict[int, tuple[Tape, _Request]] = {}  # the calls of attempts that are under way, by number
        self.untied_token = secrets.token_hex(16)
        self._numbers = count()
        for sample, call in self.journal.replies():
            self.store.add([{**call, "resumes": sample}], sample)
            self.served.note(call)

    def tape(self, case: str, repeat: int) -> "Tape":
        """Calls that are made within `with recorder.tape(...)` belong to one sample."""
        return Tape(self, case, repeat, f"{self.untied_token}-{next(self._numbers)}")

    def receive(self, token: str, message: Mapping[str, Any]) -> dict[str, Any]:
        """Answer a message of `intercept`. It may come on any thread."""
        with self.lock:
            if "number" in message:
                if message["number"] in self.awaited:
                    tape, request = self.awaited[message["number"]]
                    request.reply = message["reply"]
                    tape.loop.call_soon_threadsafe(tape.settle, request)  # not here, where the app waits for it
                return {}
            if not token.startswith(self.untied_token):
                return {"number": None}
            parsed = ModelRequest.parse(message["url"], message["headers"], message["body"].encode("latin-1"))
            if parsed is None:
                return {"number": None}
            number, own = next(self._numbers), self.open_tapes.get(token)
            if own and own.is_answering:
                return {"number": number, "reply": own.begin(number, parsed, message["timeout"])}
            # It is counted once, and may be the call of any sample that is being answered.
            tapes = [tape for tape in list(self.open_tapes.values()) if tape.is_answering]
            for tape in tapes:
                tape.has_untied_calls = True
            if tapes:
                tapes[0].expect(number, _Request(parsed, None))
            return {"number": number}


@dataclass
class _Request:
    parsed: ModelRequest
    key: RequestKey | None  # None if its reply may not be kept
    call: RecordedCall | None = None  # once it is replayed or has ended
    reply: dict[str, Any] | None = None
    started: float = field(default_factory=time.monotonic)


class Tape:
    """The calls of one sample."""

    is_answering = has_untied_calls = must_start_over = False
    may_replay = True
    _originals: list[str] | None = None  # the runs whose sample had every reply that was replayed so far
    _keeps_state = False  # whether a replayed reply is of a kind that the provider keeps

    def __init__(self, recorder: Recorder, case: str, repeat: int, token: str) -> None:
        self.recorder, self.case, self.repeat, self.token = recorder, case, repeat, token
        self.calls: list[RecordedCall] = []
        self.requests: list[int] = []  # the numbers of the calls of the attempt that is under way
        self._used: set[str] = set()

    def __enter__(self) -> "Tape":
        self.recorder.open_tapes[self.token] = self
        self._outer = TAPE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_answering = False
        TAPE.reset(self._outer)
        del self.recorder.open_tapes[self.token]

    @property
    def sample(self) -> str:
        return sample_name(self.case, self.repeat)

    def _stored(self, key: RequestKey, timeout: float | None = None) -> tuple[RecordedCall, Any, list[str]] | None:
        """A usable reply, as stored and as read, and the runs whose sample has it."""
        found = self.recorder.store.find(key, self.sample, or_any=self.recorder.shares_verdicts)
        for call, _ in found:
            too_slow = timeout is not None and call.get("ms", 0) > timeout * 1000
            outdated = self.recorder.served.is_outdated(call["asked"], call.get("served"))
            if call["reply"] in self._used or too_slow or outdated:
                continue
            if (reply := key.unseal(call["reply"])) is not None:
                originals = [original for other, original in found if other["reply"] == call["reply"]]
                return {**call, "reused": True}, reply, originals
        return None

    def begin_attempt(self) -> None:
        self.loop, self._started = asyncio.get_running_loop(), time.monotonic()
        self.is_answering = True

    def expect(self, number: int, request: _Request) -> None:
        if not request.call:
            self.recorder.journal.enter_call("model", "started")
            self.loop.call_soon_threadsafe(load_libraries)
        self.requests.append(number)
        self.recorder.awaited[number] = self, request

    def begin(self, number: int, parsed: ModelRequest, timeout: float | None) -> dict[str, Any] | None:
        """The stored reply to a system's request. Without one, the system makes the call."""
        key = RequestKey.of(self.recorder.model_version, self.sample, parsed.identity) if parsed.identity else None
        found = self._stored(key, timeout) if key and self.may_replay else None
        if not found and parsed.cites_reply and self._keeps_state:
            self.must_start_over = True  # the provider may have forgotten the reply that it cites
        if self.must_start_over:
            return _REFUSAL
        self.expect(number, _Request(parsed, key, found[0] if found else None))
        if not found:
            return None
        call, reply, originals = found
        self._used.add(call["reply"])  # equal requests keep their own replies
        self._originals = [
            run for run in (originals if self._originals is None else self._originals) if run in originals
        ]
        self._keeps_state |= parsed.address.endswith("/responses")
        return dict(reply) if self.recorder.keeps_pace else {**reply, "first_ms": 0, "ms": 0}

    def _kept(self, call: RecordedCall, key: RequestKey | None, reply: Any) -> RecordedCall:
        """Note a call that was made. Its reply is kept if there is a key for it, unless it holds a secret."""
        journal = self.recorder.journal
        self.recorder.served.note(call)
        if key and not journal.redactor.found_in(plain := json.dumps(reply).encode()):
            call = {**call, "key": key.name, "reply": key.seal(plain), "made": datetime.now(UTC).isoformat()}
            journal.add_reply(self.sample, call)
        return call

    def _ended(self, request: _Request) -> RecordedCall:
        call, spec = RecordedCall(role="system", asked=request.parsed.asked), self.recorder.system
        if request.parsed.address.endswith("/embeddings") or "mbedContent" in request.parsed.address:
            call["embeds"] = True
        if not (reply := request.reply):
            return call
        read = ModelReply.parse(request.parsed, reply["status"], reply["body"].encode("latin-1"))
        call["start_ms"], call["ms"] = round((request.started - self._started) * 1000, 3), round(reply["ms"], 3)
        known: Any = {"served": read.served, "usage": read.usage, "cost": read.cost}
        call.update({name: value for name, value in known.items() if value is not None})  # type: ignore[typeddict-item]
        self.recorder.journal.enter_call("model", cost_of(spec, read.usage or {}) if spec and spec.price else read.cost)
        reply["headers"] = [header for header in reply["headers"] if header[0].lower() not in _UNSTORED_HEADERS]
        return self._kept(call, request.key if read.is_whole else None, reply)

    def settle(self, request: _Request) -> None:
        """Write a reply down while the app carries on. If the disk is full, the end of the attempt says so."""
        with suppress(UsageError):
            if self.is_answering:
                request.call = request.call or self._ended(request)

    def end_attempt(self, *, succeeded: bool) -> list[RecordedCall]:
        """The attempt's calls. A reply on which the system failed is not kept, so that a retry can do better."""
        with self.recorder.lock:
            self.is_answering = False
            if not self.requests:
                return []
            requests, self.requests = [self.recorder.awaited.pop(number)[1] for number in self.requests], []
        ended = (request.call or self._ended(request) for request in requests)
        calls = [call if succeeded or "source" in call else _without(call, "key", "reply", "made") for call in ended]
        self.calls += calls
        return calls

    def start_over(self) -> None:
        """Answer the sample again without replaying. What has been paid for so far still counts."""
        self.calls = [_without(call, "key", "reply") for call in self.calls if not call.get("reused")]
        self.may_replay = self.must_start_over = self._keeps_state = False

    @property
    def original(self) -> str | None:
        """The run whose sample this one repeats, if all of the system's calls were replayed from it."""
        if not (self._originals and self.calls):
            return None
        is_exact = all(call.get("reused") for call in self.calls) and not self.has_untied_calls
        return next(filter(None, self._originals), None) if is_exact else None

    def take_calls(self) -> list[RecordedCall]:
        """As the evidence holds them. What an interrupted command paid for this very sample is its own, not reused."""
        calls, self.calls = self.calls, []
        return [_without(call, "resumes", *["reused"] * (call.get("resumes") == self.sample)) for call in calls]

    def move_calls_to(self, row: Evidence) -> None:
        if self.calls:
            row["calls"] = [*row.get("calls", ()), *self.take_calls()]

    def stored_verdict(self, key: RequestKey) -> dict[str, Any] | None:
        if not (found := self._stored(key)):
            return None
        self.calls.append(found[0])
        return dict(found[1])

    def note_verdict(self, judge: str, key: RequestKey | None, details: Mapping[str, Any]) -> None:
        """`key` is None for a reply that gave no verdict."""
        call = RecordedCall(role="judge", asked=judge)
        known = {"served": details.get("model"), "cost": details.get("cost", 0.0)}
        call.update({name: value for name, value in known.items() if value is not None})  # type: ignore[typeddict-item]
        self.calls.append(
            self._kept(call, key, {name: details[name] for name in ("reply", "model") if name in details})
        )
        if self.recorder.shares_verdicts:
            self.recorder.store.add(self.calls[-1:])


TAPE: ContextVar[Tape | None] = ContextVar("evreg_tape", default=None)

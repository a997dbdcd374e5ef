"""`.evreg/config.yaml`: systems, judges and storage."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evreg.models.base import OneOrMore, Strict, Text
from evreg.models.chat import ChatSpec, Price

KINDS = ("python", "command", "http", "chat", "replay")
VARIABLE = re.compile(r"\$\{(\w+)\}")
FUNCTION = r"^[\w.]+:[\w.]+$"

Argv = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
    Field(min_length=1),
]


class ModelSpec(Strict):
    id: Text = ""
    params: dict[str, Any] = {}
    files: OneOrMore[str] = ()


class HttpSpec(Strict):
    url: str
    headers: dict[str, Text] = {}


class SystemSpec(Strict, defer_build=False):  # or `Config` would build a second schema of it
    python: Annotated[str, Field(pattern=FUNCTION)] | None = None
    interpreter: Argv | None = None
    command: Argv | None = None
    http: Annotated[HttpSpec, BeforeValidator(lambda v: {"url": v} if isinstance(v, str) else v)] | None = None
    chat: ChatSpec | None = None
    replay: str | None = None
    fields: dict[str, str] = {}
    model: Annotated[ModelSpec, BeforeValidator(lambda v: {"id": v} if isinstance(v, str) else v)] = Field(
        default_factory=ModelSpec
    )
    price: Price | None = None
    deps: OneOrMore[str] | None = None
    deterministic: bool = False
    env: OneOrMore[str] = ()
    setup: Argv | None = None
    start: Argv | None = None
    timeout: float = Field(default=60, gt=0)
    retries: int = Field(default=2, ge=0, le=20)
    concurrency: int = Field(default=8, ge=1, le=1024)
    requests_per_minute: float | None = Field(default=None, gt=0)
    description: str = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"needs exactly one of {', '.join(KINDS)}")
        if self.interpreter and not self.python:
            raise ValueError("`interpreter` is for a `python` system; in a `command`, name the program itself")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def runs_code(self) -> bool:
        """Whether evreg starts code of the project's for it."""
        return bool(self.python or self.command or self.start)

    @property
    def is_already_running(self) -> bool:
        """Whether it is a server that evreg does not start, and so cannot give other code."""
        return bool(self.http and not self.start)

    @property
    def endpoint(self) -> str:
        """The address as written, with its variables unexpanded."""
        return self.http.url if self.http else (self.chat.base_url or "") if self.chat else ""

    def behaviour(self) -> dict[str, Any]:
        """The settings that can change a result. Defaults are left out, so that new settings keep old hashes."""
        pace_and_prose = {"concurrency", "requests_per_minute", "description", "deterministic"}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=pace_and_prose)


class Config(Strict):
    evidence: Literal["git", "dvc", "local"] | None = None
    evidence_remote: str | None = None
    ledger_remote: str | None = None
    signing_key: str | None = None
    systems: dict[str, SystemSpec] = {}
    judges: dict[str, SystemSpec] = {}

"""Where a run came from, and what has been decided about it."""

from evreg.models.base import Result
from evreg.models.records import ModelIdentity, SeenReason


class Signature(Result):
    signed: bool
    signers: tuple[str, ...]  # the names that allowed_signers gives the key


class VerdictTrail(Signature):
    id: str
    verdict: str
    overridden: bool
    stage: str
    only: tuple[str, ...]
    commit: str
    baseline: str
    created: str
    reasons: tuple[SeenReason, ...]


class ApprovalTrail(Signature):
    id: str
    author: str
    on_behalf_of: str | None
    override: bool
    reason: str
    commit: str
    baseline: str
    created: str
    seen: tuple[SeenReason, ...]
    runs: tuple[str, ...]


class MoveTrail(Signature):
    """A promotion, or a rollback to one."""

    id: str
    alias: str
    action: str
    commit: str
    version: str | None
    author: str
    reason: str
    created: str
    until: str | None  # when the alias moved on


class RunTrail(Signature):
    """Where a run came from, and what has been said of it since."""

    id: str
    suite: str
    suite_version: str
    holdout: bool
    commit: str
    suite_hash: str
    model_hash: str
    inputs_hash: str
    model: ModelIdentity
    served_models: tuple[str, ...]
    imported_from: str | None
    reused_from: dict[str, bool]  # each run whose outputs or replies it reused -> whether the ledger has it
    author: str
    created: str
    environment: str
    ci_url: str | None
    definitions: dict[str, str]  # path -> text, for its policies, rubrics and judge prompts
    verdicts: list[VerdictTrail]
    approvals: list[ApprovalTrail]
    promotions: list[MoveTrail]

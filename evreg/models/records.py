"""What the ledger stores. docs/reference/format.md is the specification."""

from collections.abc import Iterator
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from evreg.hashing import digest
from evreg.models.base import StoredModel
from evreg.models.suite import Instrument, suite_label

FORMAT = 1
KEY_LENGTH = 20
Status = Literal["complete", "draft", "partial"]
# Only `measure` is a revision's own result. The others serve one step of the gate.
Purpose = Literal["measure", "retry", "rescore", "suite_from", "sample", "shard", "experiment"]
IndexKey = tuple[str, str]


class Record(StoredModel):
    format: int = FORMAT
    kind: str
    created: str
    author: str
    evreg_version: str

    def index_keys(self) -> Iterator[IndexKey]:
        """The (index, hex key) pairs under which this record is found."""
        yield from ()

    def objects(self) -> Iterator[str]:
        """The hashes of the ledger objects that this record cites."""
        yield from ()

    def evidence_hashes(self) -> tuple[str, ...]:
        return ()

    @property
    def shareable(self) -> bool:
        return True


R = TypeVar("R", bound=Record)
R_co = TypeVar("R_co", bound=Record, covariant=True)


class Stored(NamedTuple, Generic[R_co]):
    """A record with its identity and its place in the ledger."""

    id: str
    position: int
    record: R_co


class Metric(StoredModel):
    value: float | None
    n: int
    errors: int = 0
    uncertain: int = 0
    skipped: int = 0
    interval: tuple[float, float] | None = None


class ModelIdentity(StoredModel):
    id: str = ""
    params: dict[str, Any] = {}


class Imported(StoredModel):
    tool: str
    source_hash: str
    tool_version: str = ""


class CallCounts(StoredModel):
    """Calls to models: those of the system and of judges. A system whose own calls cannot be seen counts as one."""

    made: int = 0
    reused: int = 0

    def __add__(self, other: "CallCounts") -> "CallCounts":
        return CallCounts(made=self.made + other.made, reused=self.reused + other.reused)


def tree_key(tree: str) -> str:
    return tree[: KEY_LENGTH // 2]


def history_key(tree: str, root: str, label: str) -> str:
    """Half names the tree and half the suite, so that one listing tells where a suite has ever run."""
    return tree_key(tree) + digest([root, label])[: KEY_LENGTH // 2]


class RunFacts(BaseModel, defer_build=True):
    """The fields of a run's record that commands show too."""

    suite: str
    commit: str
    suite_hash: str
    model_hash: str
    status: Status
    metrics: dict[str, Metric]
    status_reason: str = ""
    suite_version: str = ""
    holdout: bool = False
    inputs_hash: str
    purpose: Purpose = "measure"
    parent: str | None = None
    imported: Imported | None = None
    model: ModelIdentity
    served_models: tuple[str, ...] = ()
    instruments: dict[str, Instrument]
    environment: str
    duration_s: float = 0
    cost: float | None = None
    judge_cost: float | None = None
    calls: CallCounts | None = None
    spent: float | None = None  # on the calls that were made; `cost` includes those that were reused
    reused_from: tuple[str, ...] = ()  # the runs whose outputs, replies or verdicts its evidence copies


class Run(RunFacts, Record):
    kind: Literal["run"] = "run"
    shard: tuple[int, int] | None = None
    joined: tuple[str, ...] = ()  # the ids of the shards that it was made from
    for_gate: bool = False  # made by `gate --run`
    follow_up: bool = False  # a sample whose cases were chosen by a change's results, so it enters no mean

    root: str = ""
    branch: str | None = None
    repeats: int = 1
    cluster: str | None = None
    slices: tuple[str, ...] = ()
    tree: str
    # The inputs hash without environment values, which any clone can compute from the commit.
    source_hash: str
    # The inputs hash without the suite. Runs that share it can share outputs.
    system_hash: str | None = None

    system: str = ""
    system_kind: str = ""
    deterministic: bool = False
    served_judges: dict[str, tuple[str, ...]] = {}

    ci_url: str | None = None
    tokens: int | None = None
    calls_per_answer: float | None = None  # the system's model calls, where those are seen
    stored_replies: int = 0  # in its evidence, for later runs to reuse
    fresh_models: dict[str, tuple[str, ...]] = {}  # the models that served its real calls, by `RecordedCall.asked`
    reused_since: str | None = None  # when the oldest output, reply or verdict that it reused was really produced
    # Over the cases that rules apply to; it decides whether the run is healthy.
    ruled_error_rate: float

    manifest: tuple[str, ...]
    results: tuple[str, ...]
    evidence: tuple[str, ...] = ()
    definitions: dict[str, str] = {}

    @property
    def label(self) -> str:
        return suite_label(self.suite, self.holdout)

    @property
    def is_from_ci(self) -> bool:
        return self.environment == "ci" or self.ci_url is not None

    @property
    def call_total(self) -> int:
        """The calls that making this run afresh would take."""
        return self.calls.made + self.calls.reused if self.calls else max(m.n for m in self.metrics.values())

    def index_keys(self) -> Iterator[IndexKey]:
        if self.purpose == "experiment":
            yield "experiment", self.source_hash  # and under nothing that the gate looks up
            return
        yield "inputs", self.source_hash
        if self.system_hash:
            yield "system", self.system_hash
        if self.branch:
            yield "branch", digest([self.root, self.branch])
        if self.status == "complete" and self.purpose == "measure":
            yield "commit", self.commit
            yield "history", history_key(self.tree, self.root, self.label)

    def objects(self) -> Iterator[str]:
        yield from (*self.manifest, *self.results, *self.definitions.values())

    def evidence_hashes(self) -> tuple[str, ...]:
        return self.evidence

    @property
    def shareable(self) -> bool:
        return self.purpose == "shard" or (self.status == "complete" and self.purpose != "experiment")


class SeenReason(StoredModel):
    code: str
    subject: str
    level: str
    severity: float = 0


class Approval(Record):
    kind: Literal["approval"] = "approval"
    commit: str
    baseline: str
    root: str | None = None  # of its project. Where it is not stated, its runs tell
    change_hash: str
    reason: str
    override: bool = False
    on_behalf_of: str | None = None
    alias: str | None = None  # for a release
    signers_from: str | None = None  # for a release: the default branch's commit, whose signers judged it
    seen: tuple[SeenReason, ...]
    runs: tuple[str, ...] = ()

    def index_keys(self) -> Iterator[IndexKey]:
        yield "change", self.change_hash
        for run in self.runs:
            yield "about", run

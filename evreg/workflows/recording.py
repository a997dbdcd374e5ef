"""Results into a run record: those of one attempt, or those of the shards of a run, joined."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evreg.errors import DamagedRecord, EvregError
from evreg.gating.selection import is_healthy
from evreg.ledger.contents import Objects, read_definitions, read_results, read_suite, result_rows
from evreg.ledger.layout import SHARED
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Results, total
from evreg.models.policy import MAX_ERROR_RATE
from evreg.models.records import CallCounts, Run, Stored
from evreg.models.suite import Suite
from evreg.stats.summary import ruled_error_rate, summarise
from evreg.vcs.git import without_credentials
from evreg.workflows.session import Session, ci_url

_SAME_IN_EVERY_SHARD = (
    *("commit", "tree", "model_hash", "inputs_hash", "source_hash", "system_hash", "system", "system_kind"),
    *("model", "deterministic", "environment", "suite_version", "branch"),
)


def _stated_cost(results: Results) -> float | None:
    """A failed call may not say what it cost. An answer that does not makes the whole unknown."""
    samples = (sample for samples in results.values() for sample in samples)
    return total(sample.cost for sample in samples if sample.error is None or sample.cost is not None)


def new_run(
    session: Session, suite: Suite, results: Results, objects: Objects, texts: Mapping[str, str], **fields: Any
) -> Run:
    """`texts` are the definitions to keep; `fields` are those that only the caller knows."""
    answered = [sample for samples in results.values() for sample in samples if sample.error is None]
    tokens, link = total(sample.tokens for sample in answered), ci_url()
    metrics = summarise(suite, results)
    has_errors = any(metric.errors for metric in metrics.values())
    derived: dict[str, Any] = {
        "root": session.root,
        "suite": suite.name,
        "suite_version": suite.version,
        "holdout": suite.holdout,
        "repeats": suite.repeats,
        "cluster": suite.cluster,
        "slices": suite.slices,
        "suite_hash": suite.hash,
        "instruments": suite.instruments,
        "ci_url": link and without_credentials(link),
        "tokens": None if tokens is None else round(tokens),
        "cost": _stated_cost(results),
        "ruled_error_rate": ruled_error_rate(suite, results, session.now.date()) if has_errors else 0.0,
        "metrics": metrics,
        "manifest": objects.add_manifest(suite),
        "results": objects.add_rows(result_rows(results)),
        "definitions": objects.add_definitions(texts),
    }
    return Run(**session.stamp() | derived | fields)


def prepare_record(session: Session, suite: Suite, objects: Objects) -> None:
    """The part of recording that needs no results. Whatever fails here fails again in `record_run`."""
    objects.add_manifest(suite)
    Run.model_rebuild()
    with suppress(EvregError, OSError), session.ledger.store.locked():
        _ = session.user, session.evidence
        session.ledger.last_position(SHARED)


def record_run(
    session: Session,
    suite: Suite,
    results: Results,
    texts: Mapping[str, str],
    key: Path | None,
    objects: Objects | None = None,
    **fields: Any,
) -> Stored[Run]:
    objects = objects or Objects()
    return session.ledger.append(new_run(session, suite, results, objects, texts, **fields), objects.by_hash, key)


def _may_be_replaced(shard: Run) -> bool:
    """One that is unhealthy, unless it also has a failure, which a later shard would hide."""
    if is_healthy(shard, MAX_ERROR_RATE):
        return False
    checks = (metric for name, metric in shard.metrics.items() if name in shard.instruments)
    return all((metric.value or 0.0) * metric.n + metric.errors >= metric.n - EPSILON for metric in checks)


def full_set(records: Sequence[Stored[Run]]) -> list[Stored[Run]]:
    """For each part, its first shard that no earlier join has used, and that no better one replaces."""
    used = {shard for run in records for shard in run.record.joined}
    sets: dict[tuple[str, str, int], dict[int, Stored[Run]]] = {}
    shards = [run for run in records if run.record.shard and run.record.purpose == "shard" and run.id not in used]
    for run in sorted(shards, key=lambda run: _may_be_replaced(run.record)):
        assert run.record.shard
        index, count = run.record.shard
        sets.setdefault((run.record.inputs_hash, run.record.environment, count), {}).setdefault(index, run)
    return next(([parts[i] for i in sorted(parts)] for (*_, count), parts in sets.items() if len(parts) == count), [])


def _merged(parts: Iterable[Mapping[str, Sequence[str]]]) -> dict[str, list[str]]:
    listed = list(parts)
    return {name: sorted({model for part in listed for model in part.get(name, ())}) for name in set().union(*listed)}


def join(session: Session, shards: Sequence[Stored[Run]], key: Path | None, for_gate: bool = False) -> Stored[Run]:
    runs = [shard.record for shard in shards]
    suite = read_suite(session.ledger, shards[0])
    parts = [read_results(session.ledger, shard, suite) for shard in shards]
    results = {case: samples for part in parts for case, samples in part.items()}
    if not len(results) == sum(map(len, parts)) == len(suite.cases):
        raise DamagedRecord(
            f"the shards of {suite.label} do not cover each case once", fix="Run the suite without --shard."
        )
    return record_run(
        session,
        suite,
        results,
        read_definitions(session.ledger, runs[0]),
        key,
        **{name: getattr(runs[0], name) for name in _SAME_IN_EVERY_SHARD},
        status="complete",
        for_gate=for_gate,
        joined=[shard.id for shard in shards],
        served_models=sorted({model for run in runs for model in run.served_models}),
        served_judges=_merged(run.served_judges for run in runs),
        duration_s=max(run.duration_s for run in runs),
        cost=total(run.cost for run in runs if run.metrics),
        judge_cost=total(run.judge_cost for run in runs),
        calls=sum((run.calls for run in runs if run.calls), CallCounts()),
        spent=total(run.spent for run in runs),
        stored_replies=sum(run.stored_replies for run in runs),
        fresh_models=_merged(run.fresh_models for run in runs),
        reused_since=min((run.reused_since for run in runs if run.reused_since), default=None),
        reused_from=sorted({source for run in runs for source in run.reused_from}),
        evidence=[chunk for run in runs for chunk in run.evidence],
    )

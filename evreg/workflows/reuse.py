"""Runs that need not be made again, and errors that must."""

from collections.abc import Iterator
from functools import partial

from evreg.errors import UsageError
from evreg.gating import selection
from evreg.gating.rules import max_error_rate
from evreg.models.outcomes import Evidence, Unscored
from evreg.models.policy import Policy
from evreg.models.records import Run, Stored
from evreg.runner.engine import Task
from evreg.systems.secrets import is_masked
from evreg.workflows.measuring import RunOptions, RunPlan
from evreg.workflows.session import environment_label
from evreg.workflows.shards import join_shards
from evreg.workflows.sides import trusted
from evreg.workflows.target import RunTarget


def _policies(subject: RunTarget) -> list[Policy]:
    return [
        policy
        for policy in subject.project.policies.values()
        if policy.applies_at("merge") and policy.covers(subject.key[0])
    ]


def records_of(subject: RunTarget) -> list[Stored[Run]]:
    """The records of exactly these inputs, drafts included."""
    found = subject.session.ledger.find(Run, ("inputs", subject.source_hash), local=True)
    same = [run for run in found if run.record.inputs_hash == subject.inputs_hash]
    usable = [run for run in same if run.record.status != "partial" or run.record.purpose == "shard"]
    runners = [policy.trusted_runners for policy in _policies(subject)]
    return trusted(subject.session, usable, runners, subject.project.signers)


def _chains(subject: RunTarget, records: list[Stored[Run]], status: str) -> list[selection.Chain]:
    return selection.chains([run for run in records if run.record.status == status], (subject.purpose,))


def _adopt(subject: RunTarget, draft: selection.Chain, conditions: RunOptions) -> Stored[Run]:
    session, tree = subject.session, subject.project.tree
    update = {"status": "complete", "status_reason": "", "commit": tree.commit, "tree": tree.tree_id}
    parent = draft.first.id
    for link in draft.links:
        cited = list(link.record.objects())
        objects = dict(zip(cited, session.ledger.objects(cited), strict=True))
        adopted = session.ledger.append(
            link.record.model_copy(update=update | {"parent": parent}), objects, session.signing_key(conditions.key)
        )
        parent = adopted.id
    return adopted


def _latency_matters(subject: RunTarget) -> bool:
    return any(rule.metric.startswith("latency_") for policy in _policies(subject) for rule in policy.comparisons)


def reusable(subject: RunTarget, conditions: RunOptions) -> Stored[Run] | None:
    """A healthy run of the same inputs. A draft whose inputs have since been committed is adopted."""
    records, limit = records_of(subject), max_error_rate(_policies(subject))
    if joined := join_shards(subject.session, records, partial(subject.session.signing_key, conditions.key)):
        records.append(joined)
    environment = environment_label(conditions.environment)
    # Latency is compared only within one environment, so a run from another would just stop the gate.
    strict = conditions.environment is not None or _latency_matters(subject)
    for status in ("complete", "draft"):
        healthy = selection.healthy_in_order(_chains(subject, records, status), limit)
        chain = selection.counted(
            [c for c in healthy if not strict or c.environment == environment], limit, [environment]
        )
        if chain:
            return _adopt(subject, chain, conditions) if status == "draft" and not subject.uncommitted() else chain.last
    return None


def _retry_tasks(subject: RunTarget, run: Stored[Run]) -> Iterator[Task]:
    cases = subject.loaded.suite.cases
    for row in subject.session.evidence.rows(run):
        prior: Evidence = row
        scored = {name: check for name, check in row["checks"].items() if check["score"] != Unscored.ERROR}
        ask_again = row["error"] or (scored != row["checks"] and is_masked(row["output"]))
        prior["checks"] = scored
        yield Task(cases[row["id"]], row["repeat"], None if ask_again else prior)


def retry_work(subject: RunTarget, conditions: RunOptions) -> tuple[Stored[Run], RunPlan | None]:
    """The run that counts, and the work that fills in its errors if it has any. Scored results are never redone."""
    records = records_of(subject)
    found = _chains(subject, records, "complete") or _chains(subject, records, "draft")
    chain = selection.counted(found, max_error_rate(_policies(subject)), [environment_label(conditions.environment)])
    if chain is None:
        raise UsageError(
            f"{subject.loaded.suite.label} has no run of these inputs to retry", fix="Run it first: evreg run"
        )
    run = chain.last
    if not run.record.metrics["error_rate"].errors:
        return run, None
    if run.record.status == "draft" and not subject.uncommitted():
        run = _adopt(subject, chain, conditions)
    subject.session.evidence.require(run)
    count = sum(map(subject.loaded.suite.repeats_of, subject.loaded.suite.cases.values()))
    fields = {"parent": run.id, "environment": run.record.environment}
    return run, RunPlan("retry", tasks=_retry_tasks(subject, run), task_count=count, fields=fields)

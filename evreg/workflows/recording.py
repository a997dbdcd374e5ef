"""Results into a run record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evreg.ledger.contents import Objects, manifest_rows, result_rows
from evreg.models.outcomes import Results
from evreg.models.outcomes import total as total
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite
from evreg.runner.journal import typical_cost
from evreg.stats.summary import ruled_error_rate, summarise
from evreg.vcs.git import without_credentials
from evreg.workflows.session import Session, ci_url


def system_cost(results: Results, lost_calls: int | None = None) -> float | None:
    """A call that timed out or crashed may be billed without saying so. Each counts as a typical answer."""
    samples = [sample for samples in results.values() for sample in samples]
    answered = [sample.cost for sample in samples if sample.error is None]
    if lost_calls is None:
        lost_calls = sum(sample.cost is None and sample.error in ("timeout", "crash") for sample in samples)
    billed = [sample.cost for sample in samples if sample.cost is not None and sample.error is not None]
    return total([*answered, *billed, lost_calls * typical_cost(samples)] if answered else billed)


def record_run(
    session: Session,
    suite: Suite,
    results: Results,
    texts: Mapping[str, str],
    key: Path | None,
    lost_calls: int | None = None,
    **fields: Any,
) -> Stored[Run]:
    """Append a run. `texts` are the definitions to keep; `fields` are those that only the caller knows."""
    objects = Objects()
    answered = [sample for samples in results.values() for sample in samples if sample.error is None]
    tokens, link = total(sample.tokens for sample in answered), ci_url()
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
        "cost": system_cost(results, lost_calls),
        "ruled_error_rate": ruled_error_rate(suite, results, session.now.date()),
        "metrics": summarise(suite, results),
        "manifest": objects.add_rows(manifest_rows(suite)),
        "results": objects.add_rows(result_rows(results)),
        "definitions": objects.add_definitions(texts),
    }
    return session.ledger.append(Run(**session.stamp() | derived | fields), objects.by_hash, key)

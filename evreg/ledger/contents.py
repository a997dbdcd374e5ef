"""The objects that a run cites: its case manifest, its results and its definitions."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from evreg.errors import DamagedRecord
from evreg.hashing import canonical, digest, digest_bytes, short
from evreg.ledger.ledger import Ledger
from evreg.models.facts import Measured
from evreg.models.outcomes import Results, Sample, Score, Unscored
from evreg.models.records import FORMAT, Run, Stored
from evreg.models.suite import ALWAYS_SLICED, Case, Suite

CHUNK_ROWS = 10_000
_OPTIONAL = ("error", "latency_ms", "cost", "tokens", "replays")


@dataclass
class Objects:
    """Collects the objects of a record that is about to be appended."""

    by_hash: dict[str, bytes] = field(default_factory=dict)

    def add_rows(self, rows: Iterable[Mapping[str, Any]]) -> tuple[str, ...]:
        hashes, remaining = [], iter(rows)
        while chunk := b"".join(canonical(row) + b"\n" for row in islice(remaining, CHUNK_ROWS)):
            hashes.append(digest_bytes(chunk))
            self.by_hash[hashes[-1]] = chunk
        return tuple(hashes)

    def add_definitions(self, texts: Mapping[str, str]) -> dict[str, str]:
        return {path: self.add_rows([{"format": FORMAT, "text": text}])[0] for path, text in texts.items()}


def _public_labels(suite: Suite, case: Case) -> dict[str, Any]:
    """Only what rules and slices need: any other label may be free text."""
    labels = {
        name: case.labels[name]
        for name in (*ALWAYS_SLICED, "holdout", "high_impact", *suite.slices)
        if name in case.labels
    }
    if until := case.excused_until:
        labels["known_failure"] = {"until": until.isoformat()}
    if suite.cluster and suite.cluster not in labels and (shared := case.values(suite.cluster)):
        labels[suite.cluster] = short(digest(shared))
    return labels


def manifest_rows(suite: Suite) -> Iterator[dict[str, Any]]:
    for _, case in sorted(suite.cases.items()):
        labels = _public_labels(suite, case)
        yield {
            "id": case.id,
            "stimulus": case.stimulus_hash,
            "key": case.key_hash,
            "labels": labels,
            "metrics": case.metrics,
        }


def _sample_row(sample: Sample) -> dict[str, Any]:
    known = {name: value for name in _OPTIONAL if (value := getattr(sample, name)) is not None}
    return {"scores": sample.scores, **known} | ({"classes": sample.classes} if sample.classes else {})


def result_rows(results: Results) -> Iterator[dict[str, Any]]:
    return ({"id": case, "samples": list(map(_sample_row, results[case]))} for case in sorted(results))


def parse_rows(chunks: Iterable[bytes]) -> Iterator[Any]:
    return (json.loads(line) for chunk in chunks for line in chunk.splitlines())


def _small_rows(chunks: Iterable[bytes]) -> Iterator[Any]:
    """One call parses a whole chunk three times as fast as one for each row."""
    return (row for chunk in chunks for row in json.loads(b"[%b]" % b",".join(chunk.splitlines())))


def _score(stored: Any) -> Score:
    if isinstance(stored, str):
        return Unscored(stored)
    if not 0 <= stored <= 1:
        raise ValueError(f"the score {stored} is out of range")
    return float(stored)


def _sample(row: dict[str, Any]) -> Sample:
    scores = {name: _score(score) for name, score in row["scores"].items()}
    replays = (str(origin[0]), int(origin[1])) if (origin := row.get("replays")) else None
    classes = {name: (pair[0], pair[1]) for name, pair in row["classes"].items()} if "classes" in row else {}
    amounts = row.get("latency_ms"), row.get("cost"), row.get("tokens")
    return Sample(scores, row.get("error"), *amounts, replays, classes=classes)


def _damaged(stored: Stored[Run], what: object) -> DamagedRecord:
    return DamagedRecord(f"run {short(stored.id)} is damaged: {what}", fix="Inspect the ledger with: evreg verify")


def decode_suite(stored: Stored[Run], manifest: Iterable[bytes]) -> Suite:
    run = stored.record
    try:
        cases = [
            Case(row["id"], row["stimulus"], row["key"], row["labels"], tuple(row["metrics"]))
            for row in _small_rows(manifest)
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(stored, error) from error
    return Suite(
        name=run.suite,
        hash=run.suite_hash,
        instruments=run.instruments,
        cases={case.id: case for case in cases},
        version=run.suite_version,
        repeats=run.repeats,
        cluster=run.cluster,
        slices=run.slices,
        holdout=run.holdout,
    )


def decode_results(stored: Stored[Run], suite: Suite, chunks: Iterable[bytes]) -> Results:
    try:
        results = {row["id"]: tuple(map(_sample, row["samples"])) for row in _small_rows(chunks)}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(stored, error) from error
    purpose = stored.record.purpose
    whole = stored.record.status == "partial" or purpose in ("rescore", "sample") or len(results) == len(suite.cases)
    # A noise sample may be graded by only some of a case's checks.
    fits = operator.le if purpose == "sample" else operator.eq
    whole = whole and all(results.values()) and results.keys() <= suite.cases.keys()
    # A suite has only a few combinations of checks, so each is compared once.
    shapes = ((tuple(sample.scores), suite.cases[case].metrics) for case in results for sample in results[case])
    if not (whole and all(metrics and fits(set(scored), set(metrics)) for scored, metrics in set(shapes))):
        raise _damaged(stored, "its results do not match its cases")
    return results


def read_suite(ledger: Ledger, stored: Stored[Run]) -> Suite:
    return decode_suite(stored, ledger.objects(stored.record.manifest))


def read_results(ledger: Ledger, stored: Stored[Run], suite: Suite) -> Results:
    return decode_results(stored, suite, ledger.objects(stored.record.results))


def read_measured(ledger: Ledger, stored: Stored[Run], known: Suite | None = None) -> Measured:
    """A run with its results. Its cases are those of its own manifest, unless `known` is the very same suite."""
    suite = known if known and known.hash == stored.record.suite_hash else read_suite(ledger, stored)
    return Measured(stored.id, stored.record, suite, read_results(ledger, stored, suite), stored.position)


def read_definitions(ledger: Ledger, run: Run) -> dict[str, str]:
    """Repository path -> text, for the policies, rubrics and prompts of a run."""
    texts = (row["text"] for row in parse_rows(ledger.objects(list(run.definitions.values()))))
    return dict(zip(run.definitions, texts, strict=True))

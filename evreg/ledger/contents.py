"""The objects that a run cites: its case manifest, its results and its definitions."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from evreg.errors import DamagedRecord
from evreg.hashing import canonical, digest, digest_bytes, short
from evreg.ledger.ledger import Ledger
from evreg.models.facts import Measured
from evreg.models.outcomes import Results, Sample, Score, Unscored
from evreg.models.records import FORMAT, Run, Stored
from evreg.models.suite import ALWAYS_SLICED, Case, Suite

CHUNK_ROWS = 10_000
_OPTIONAL = ("error", "latency_ms", "cost", "tokens", "replays")
_NOTHING: Mapping[str, Any] = {}
_MISMATCH = "its results do not match its cases"


class Objects:
    """Collects the objects of a record that is about to be appended."""

    def __init__(self) -> None:
        self.by_hash: dict[str, bytes] = {}
        self._manifest: tuple[str, ...] = ()

    def add_rows(self, rows: Iterable[Mapping[str, Any]]) -> tuple[str, ...]:
        hashes, remaining = [], iter(rows)
        while chunk := b"".join(canonical(row) + b"\n" for row in islice(remaining, CHUNK_ROWS)):
            hashes.append(digest_bytes(chunk))
            self.by_hash[hashes[-1]] = chunk
        return tuple(hashes)

    def add_manifest(self, suite: Suite) -> tuple[str, ...]:
        """A record has one, which may be added ahead of the rest."""
        self._manifest = self._manifest or self.add_rows(manifest_rows(suite))
        return self._manifest

    def add_definitions(self, texts: Mapping[str, str]) -> dict[str, str]:
        return {path: self.add_rows([{"format": FORMAT, "text": text}])[0] for path, text in texts.items()}


def manifest_rows(suite: Suite) -> Iterator[dict[str, Any]]:
    """With only the labels that rules and slices need: any other may be free text."""
    public = {*ALWAYS_SLICED, "holdout", "high_impact", *suite.slices}
    for name in sorted(suite.cases):
        case = suite.cases[name]
        labels = {label: value for label, value in case.labels.items() if label in public}
        if until := case.excused_until:
            labels["known_failure"] = {"until": until.isoformat()}
        if suite.cluster and suite.cluster not in labels and (shared := case.values(suite.cluster)):
            labels[suite.cluster] = short(digest(shared))
        stimulus, key = case.stimulus_hash, case.key_hash
        yield {"id": case.id, "stimulus": stimulus, "key": key, "labels": labels, "metrics": case.metrics}


def _sample_row(sample: Sample) -> dict[str, Any]:
    row: dict[str, Any] = {"scores": sample.scores}
    for name in _OPTIONAL:
        if (value := getattr(sample, name)) is not None:
            row[name] = value
    if sample.classes:
        row["classes"] = sample.classes
    return row


def result_rows(results: Results) -> Iterator[dict[str, Any]]:
    return ({"id": case, "samples": list(map(_sample_row, results[case]))} for case in sorted(results))


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        return json.loads(data)  # slower, but takes the lone surrogates that real text holds


def parse_rows(chunks: Iterable[bytes], containing: bytes = b"") -> Iterator[Any]:
    """Lines without the bytes `containing` are not parsed, which finds one case of a large run quickly."""
    return (_parse(line) for chunk in chunks for line in chunk.splitlines() if containing in line)


def _small_rows(chunks: Iterable[bytes]) -> Iterator[Any]:
    """One call parses a whole chunk faster than one for each row."""
    return chain.from_iterable(_parse(b"[%b]" % b",".join(chunk.splitlines())) for chunk in chunks)


@contextmanager
def _decoding(stored: Stored[Run]) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, LookupError, TypeError, AttributeError) as error:
        what = f"run {short(stored.id)} is damaged: {error}"
        raise DamagedRecord(what, fix="Inspect the ledger with: evreg verify") from error


def decode_suite(stored: Stored[Run], manifest: Iterable[bytes]) -> Suite:
    """Cases with equal labels and metrics share them, which saves most of a large suite's memory."""
    run, cases, shared = stored.record, {}, dict[str, Any]()
    with _decoding(stored):
        for row in _small_rows(manifest):
            own = row["labels"], tuple(row["metrics"])
            labels, metrics = shared.setdefault(repr(own), own)
            cases[row["id"]] = Case(row["id"], row["stimulus"], row["key"], labels, metrics, _NOTHING, _NOTHING)
    return Suite(
        name=run.suite,
        hash=run.suite_hash,
        instruments=run.instruments,
        cases=cases,
        version=run.suite_version,
        repeats=run.repeats,
        cluster=run.cluster,
        slices=run.slices,
        holdout=run.holdout,
        imported=run.imported is not None,
    )


@lru_cache(maxsize=4096)
def _scores(metrics: tuple[str, ...], may_lack_some: bool, *stored: tuple[str, Any]) -> dict[str, Score]:
    """Most samples have one of a few patterns of scores. Each is checked once, and shared: nobody may change it."""
    scores = {name: Unscored(score) if isinstance(score, str) else float(score) for name, score in stored}
    for score in scores.values():
        if isinstance(score, float) and not 0 <= score <= 1:
            raise ValueError(f"the score {score} is out of range")
    if not metrics or not (scores.keys() <= set(metrics) if may_lack_some else scores.keys() == set(metrics)):
        raise ValueError(_MISMATCH)
    return scores


def _sample(row: dict[str, Any], scores: dict[str, Score]) -> Sample:
    sample = Sample(scores, row.get("error"), row.get("latency_ms"), row.get("cost"), row.get("tokens"), None, _NOTHING)
    if "replays" in row and (origin := row["replays"]):
        sample.replays = str(origin[0]), int(origin[1])
    if "classes" in row:
        sample.classes = {name: (pair[0], pair[1]) for name, pair in row["classes"].items()}
    return sample


def decode_results(stored: Stored[Run], suite: Suite, chunks: Iterable[bytes]) -> Results:
    run, results = stored.record, {}
    is_sample = run.purpose == "sample"  # which may be graded by only some of a case's checks
    with _decoding(stored):
        for row in _small_rows(chunks):
            if not (case := suite.cases.get(row["id"])) or not row["samples"]:
                raise ValueError(_MISMATCH)
            samples = []
            for sample in row["samples"]:
                samples.append(_sample(sample, _scores(case.metrics, is_sample, *sample["scores"].items())))
            results[case.id] = tuple(samples)
        if len(results) < len(suite.cases) and run.status != "partial" and run.purpose not in ("rescore", "sample"):
            raise ValueError(_MISMATCH)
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

"""Experiments and revisions, ranked."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from evreg.describe import is_same_model
from evreg.errors import UnknownRevision, UsageError, suggest
from evreg.features.experiments.ranking import rank
from evreg.features.experiments.store import Experiment, ExperimentStore, Outcome
from evreg.ledger.contents import read_measured
from evreg.models.base import Result
from evreg.models.metrics import BUILT_IN
from evreg.models.records import CallCounts, Metric, Run, Stored
from evreg.models.rows import Rows
from evreg.models.suite import Suite
from evreg.workflows.outputs import runs_of, why_scores_only
from evreg.workflows.rows import as_cell
from evreg.workflows.session import Folder, Session


class Entry(Result):
    """One experiment or revision, on one suite."""

    name: str
    suite: str
    run: str | None
    settings: dict[str, Any] = {}
    metrics: dict[str, Metric] = {}
    served_models: tuple[str, ...] = ()
    best: bool = False
    tied_with_best: bool = False
    status: Literal["finished", "unfinished", "crashed"]
    error: str = ""
    commit: str
    created: str
    is_experiment: bool = True
    lacks_price: bool = False  # `price` is another model's, so its cost is left out
    ranking: int | None = None  # entries are compared only with those of the same number
    score: Metric | None = None  # the metric that it is ranked by, on the cases that the whole ranking shares
    p_worse: float | None = None

    def value(self, metric: str) -> float | None:
        return self.metrics[metric].value if metric in self.metrics else None


class Experiments(Result):
    experiments: list[Entry]
    metric: str | None = None  # None where nothing was ranked
    stopped: Literal["interrupted", "budget"] | None = None
    calls: CallCounts | None = None
    spent: float | None = None

    def rankings(self) -> list[list[Entry]]:
        """Each ranking, best first."""
        numbers = dict.fromkeys(entry.ranking for entry in self.experiments if entry.ranking is not None)
        return [[entry for entry in self.experiments if entry.ranking == number] for number in numbers]

    def unranked(self) -> list[Entry]:
        return [entry for entry in self.experiments if entry.ranking is None]


def require_metric(metric: str, suites: Iterable[Suite | Run]) -> None:
    if metric not in (known := {*BUILT_IN, *(name for suite in suites for name in suite.instruments)}):
        raise UsageError(f"there is no metric '{metric}' to rank by", fix=suggest(metric, known))


def _crash_of(session: Session, stored: Stored[Run]) -> str:
    """Why a run has no result at all, if it has none."""
    if stored.record.metrics["error_rate"].value != 1:
        return ""
    for row in () if why_scores_only(session, stored, reveal=False) else session.evidence.rows(stored):
        messages = (check.get("message") for check in row["checks"].values() if check["score"] == "error")
        return f"every case failed: {row['error']['message'] if row['error'] else next(messages, '')}"
    return "every case failed"


def _entry(session: Session, stored: Stored[Run] | None, outcome: Outcome, **about: Any) -> Entry:
    crash = outcome.crash or (_crash_of(session, stored) if stored and outcome.finished else "")
    return Entry(
        **about,
        run=stored.id if stored else None,
        metrics=stored.record.metrics if stored else {},
        served_models=stored.record.served_models if stored else (),
        status="crashed" if crash else "finished" if outcome.finished else "unfinished",
        error=crash,
    )


def _of_revision(session: Session, name: str, suite: str | None, known: Iterable[str]) -> list[Stored[Run]]:
    try:
        runs = [stored for stored in runs_of(session, name, suite)[0] if not stored.record.holdout]
    except UnknownRevision as error:
        fix = f"{suggest(name, known)} " * bool(known) + "`evreg exp list` shows the experiments."
        raise UsageError(f"'{name}' is no experiment, revision or run id", fix=fix) from error
    if not runs:
        raise UsageError(f"{name} has only held-out results", fix="Choosing a variant by them would spoil them.")
    return runs


def _lacks_price(experiment: Experiment, run: Run, others: Iterable[Run]) -> bool:
    """An app may be told its model by any setting, so which one answered shows only beside the sweep's other runs."""
    if (priced := experiment.priced_for.get(run.suite)) is None:
        return False
    alike = (
        other for other in others if (other.suite, other.model.id, other.commit) == (run.suite, priced, run.commit)
    )
    is_varied = len({other.served_models for other in alike if other.served_models}) > 1
    return run.model.id != priced or (is_varied and not all(is_same_model(priced, one) for one in run.served_models))


def entries(session: Session, names: Sequence[str], suite: str | None) -> Iterator[tuple[Entry, Stored[Run] | None]]:
    store = ExperimentStore(session)
    known = store.all()
    runs = store.runs(known[name] for name in names or known if name in known)
    for name in dict.fromkeys(names or known):
        if name not in known:
            for stored in _of_revision(session, name, suite, known):
                about = stored.record.model_dump(include={"suite", "commit", "created"})
                yield _entry(session, stored, Outcome(finished=True), name=name, is_experiment=False, **about), stored
            continue
        for label, outcome in known[name].suites.items():
            if suite in (None, label):
                about = known[name].model_dump(include={"settings", "commit", "created"})
                run = runs.get(outcome.run or "")
                entry = _entry(session, run, outcome, name=name, suite=label, **about)
                if run and _lacks_price(known[name], run.record, (other.record for other in runs.values())):
                    metrics = entry.metrics | {"cost_per_task": Metric(value=None, n=0)}
                    entry = entry.but(lacks_price=True, metrics=metrics)
                yield entry, run


def show_with(session: Session, names: Sequence[str], metric: str, suite: str | None = None) -> Experiments:
    found = list(entries(session, names, suite))
    finished = [(entry, stored) for entry, stored in found if stored and entry.status == "finished"]
    if finished:
        require_metric(metric, (stored.record for _, stored in finished))
    finished = [(entry, stored) for entry, stored in finished if not (entry.lacks_price and metric == "cost_per_task")]
    rankings, ranked = rank([read_measured(session.ledger, stored) for _, stored in finished], metric), []
    for number, ranking in enumerate(rankings, start=1):
        for row in ranking:
            standing = {"best": row is ranking[0], "tied_with_best": row.tied, "p_worse": row.p_worse}
            ranked.append(finished[row.index][0].model_copy(update=standing | {"ranking": number, "score": row.score}))
    placed = {(entry.name, entry.suite) for entry in ranked}
    others = [entry for entry, _ in found if (entry.name, entry.suite) not in placed]
    return Experiments(experiments=[*ranked, *others], metric=metric)


class ExperimentRow(NamedTuple):
    name: str
    suite: str
    run: str | None
    settings: dict[str, str | None]
    status: str
    best: bool
    tied_with_best: bool
    ranking: int | None
    value: float | None  # of the metric that it is ranked by, with its 95% interval and its number of cases
    low: float | None
    high: float | None
    n: int
    error_rate: float | None
    cost_per_task: float | None
    latency_p50: float | None


def read_experiments(
    *names: str, metric: str = "pass_rate", suite: str | None = None, cwd: Folder = None, offline: bool = False
) -> Rows[ExperimentRow]:
    """The table of `evreg exp show`."""
    rows = Rows[ExperimentRow]()
    for entry in show_with(Session(cwd, fetch=bool(names) and not offline), names, metric, suite).experiments:
        score = entry.score or Metric(value=None, n=0)
        settings = {label: as_cell(value) for label, value in entry.settings.items()}
        about = entry.name, entry.suite, entry.run, settings, entry.status, entry.best, entry.tied_with_best
        standing = entry.ranking, score.value, *(score.interval or (None, None)), score.n
        rows.append(ExperimentRow._make((*about, *standing, *map(entry.value, ExperimentRow._fields[-3:]))))
    return rows

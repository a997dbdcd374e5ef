"""Card templates: a sandbox, and the functions that it offers."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import yaml
from jinja2 import FunctionLoader, StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evreg.errors import DefinitionError, EvregError, UsageError
from evreg.features.audit.cards import wording as claims
from evreg.features.audit.cards.card_text import SOURCES_MARK
from evreg.features.audit.cards.figures import figure_of, judges_behind, require_field
from evreg.hashing import short
from evreg.models.base import as_list, as_text
from evreg.models.claims import Citation, Figure, Sources
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Stored
from evreg.models.suite import Where
from evreg.render.escape import markdown_text
from evreg.stats.columns import column
from evreg.stats.summary import reported_slices

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Citable:
    measured: Measured
    calibrations: Mapping[str, Stored[Calibration]]  # by check

    def figure(self, metric: str, where: Where) -> Figure:
        behind = judges_behind(self.measured.run, metric)
        used = {filed.id: filed for check, filed in self.calibrations.items() if check in behind}
        citation = Citation(short(self.measured.id), metric, where, tuple(map(short, sorted(used))))
        figure = figure_of(self.measured, citation, list(used.values()))
        if figure.metric.value is None:
            raise UsageError(
                f"{metric} is unknown in run {citation.run}", fix="Have the system report it, or leave the claim out."
            )
        return figure

    def headline_metrics(self) -> list[str]:
        """Its checks, their joint pass rate where that says more, and the amounts that are known."""
        run = self.measured.run
        joint = len(run.instruments) != 1 or run.metrics["pass_rate"].value != run.metrics[min(run.instruments)].value
        names = [*sorted(run.instruments), *(["pass_rate"] if joint else []), "pass_all", *AMOUNTS]
        return [name for name in names if name in run.metrics and run.metrics[name].value is not None]


class Library(Protocol):
    """Where a template's runs come from."""

    def suites(self) -> list[str]: ...

    def run(self, suite: str, at: str, holdout: bool) -> Citable: ...


class _Suites(Sequence[str]):
    """Asked for on use: only a card that depends on the list of suites expires when it changes."""

    def __init__(self, library: Library) -> None:
        self._names = library.suites

    def __getitem__(self, index: Any) -> Any:
        return self._names()[index]

    def __len__(self) -> int:
        return len(self._names())


def _listed(names: Names) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else list(as_list(names))


def _where(given: str | Mapping[str, Any] | None) -> Where:
    if isinstance(given, str):
        name, equals, value = given.partition("=")
        if not equals:
            raise UsageError(f"'{given}' is not a slice", fix='Write it as where={"category": "billing"}.')
        return {name.strip(): (value.strip(),)}
    return {name: tuple(str(as_text(item)) for item in as_list(value)) for name, value in (given or {}).items()}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _yaml(document: Mapping[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000).rstrip("\n")


@dataclass(frozen=True)
class Helpers:
    library: Library

    def _run(self, suite: str, at: object, holdout: bool) -> Citable:
        return self.library.run(str(suite), "HEAD" if at is None else str(at), holdout)

    def claim(
        self,
        suite: str,
        metric: str,
        at: str | None = None,
        *,
        where: str | Mapping[str, Any] | None = None,
        slice: str | Mapping[str, Any] | None = None,
        holdout: bool = False,
        full: bool = False,
        **labels: Any,
    ) -> str:
        selection = _where(where) | _where(slice) | _where(labels)
        return claims.link(self._run(suite, at, holdout).figure(str(metric), selection), full=full)

    def table(
        self, suite: str, metrics: Names = None, *, by: str | None = None, at: Names = None, holdout: bool = False
    ) -> str:
        runs = [self._run(suite, revision, holdout) for revision in _listed(at) or ["HEAD"]]
        figures = (figure for run in runs for figure in _table_figures(run, _listed(metrics), by))
        return "\n".join([claims.TABLE_HEAD, *map(claims.row, figures)])

    def slice_fields(self, suite: str, *, at: str | None = None, holdout: bool = False) -> list[str]:
        labels = reported_slices(self._run(suite, at, holdout).measured.suite)
        return list(dict.fromkeys(label.partition("=")[0] for label in labels))

    def _model_index(self, suites: Names, at: str | None, task: str, holdout: bool) -> dict[str, Any]:
        runs = [self._run(suite, at, holdout) for suite in _listed(suites) or self.library.suites()]
        results = [
            {
                "task": {"type": task},
                "dataset": claims.metadata_dataset(run.measured.run),
                "metrics": [claims.metadata_metric(run.figure(name, {})) for name in run.headline_metrics()],
            }
            for run in runs
        ]
        models = dict.fromkeys(claims.model_name(run.measured.run) for run in runs)
        return {"model-index": [{"name": claims.MODEL_SEPARATOR.join(models), "results": results}]}

    def model_index(
        self, suites: Names = None, *, at: str | None = None, task: str = "text-generation", holdout: bool = False
    ) -> str:
        return _yaml(self._model_index(suites, at, task, holdout))

    def front_matter(
        self,
        suites: Names = None,
        *,
        at: str | None = None,
        task: str = "text-generation",
        holdout: bool = False,
        **metadata: Any,
    ) -> str:
        return f"---\n{_yaml(metadata | self._model_index(suites, at, task, holdout))}\n---"


def _table_figures(run: Citable, metrics: Sequence[str], by: str | None) -> Iterator[Figure]:
    if by is None:
        yield from (run.figure(name, {}) for name in metrics or run.headline_metrics())
        return
    measured = run.measured
    require_field(measured, by)
    for name in metrics or [name for name in run.headline_metrics() if name not in AMOUNTS]:
        run.figure(name, {})  # a mistyped metric must not give an empty table
        cells = column(name, measured.results, measured.suite.pass_marks)
        cases = (measured.suite.cases[case] for case, cell in cells.items() if cell.value is not None)
        values = sorted({value for case in cases for value in case.slices(by)})
        yield from (run.figure(name, {by: (value,)}) for value in values)


def _place(error: Exception, name: str, templates: set[str]) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in templates]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name


def render_card(name: str, read: Callable[[str], tuple[str, str]], library: Library) -> str:
    """`read` gives the text of a template or of a file that it includes, and how errors should name that."""
    files: set[str] = set()
    helpers = Helpers(library)

    def load(wanted: str) -> tuple[str, str, None]:
        text, shown = read(wanted)
        files.add(shown)
        return text, shown, None

    environment = ImmutableSandboxedEnvironment(
        loader=FunctionLoader(load), undefined=StrictUndefined, keep_trailing_newline=True
    )
    # Rendering must be repeatable.
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters["plain"] = markdown_text
    environment.globals["suites"] = _Suites(library)
    for helper in (helpers.claim, helpers.table, helpers.slice_fields, helpers.model_index, helpers.front_matter):
        environment.globals[helper.__name__] = helper
    try:
        return environment.get_template(name).render()
    except TemplateSyntaxError as error:
        where = f"{error.filename or name}:{error.lineno}"
        raise DefinitionError(error.message or "invalid template", where=where, fix="Correct the template.") from error
    except EvregError as error:
        error.where = error.where or _place(error, name, files)
        raise
    except Exception as error:
        what = str(error).replace("Helpers.", "")
        fix = "A card may use claim, table, slice_fields, front_matter, model_index and suites."
        raise DefinitionError(what, where=_place(error, name, files), fix=fix) from error


def with_sources(card: str, sources: Sources) -> str:
    listed = sources.model_dump_json(exclude_defaults=True).replace(">", "\\u003e").replace("--", "-\\u002d")
    return f"{card.strip()}\n\n{SOURCES_MARK}{listed} -->\n"

"""Card templates: a sandbox, and the functions that it offers."""

import json
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jinja2 import FunctionLoader, StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evreg.errors import DefinitionError, EvregError, UsageError
from evreg.features.audit.cards import wording
from evreg.features.audit.cards.citations import read_text
from evreg.features.audit.cards.figures import Figure, Figures
from evreg.features.audit.cards.sources import CitedRuns
from evreg.models.base import as_list, as_text
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Run
from evreg.models.suite import Where
from evreg.render.escape import markdown_text
from evreg.stats.summary import reported_slices

Names = str | Sequence[str] | None


class _Suites(Sequence[str]):
    """Asked for on use: only a card that depends on the list of suites expires when it changes."""

    def __init__(self, runs: CitedRuns) -> None:
        self._names = runs.suites

    def __getitem__(self, index: Any) -> Any:
        return self._names()[index]

    def __len__(self) -> int:
        return len(self._names())


def _headline_metrics(run: Run) -> list[str]:
    """Its checks, their joint pass rate where that says more, and the amounts that are known."""
    joint = len(run.instruments) != 1 or run.metrics["pass_rate"].value != run.metrics[min(run.instruments)].value
    names = [*sorted(run.instruments), *(["pass_rate"] if joint else []), "pass_all", *AMOUNTS]
    return [name for name in names if name in run.metrics and run.metrics[name].value is not None]


def _listed(names: Names) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else list(as_list(names))


def _where(given: str | Mapping[str, Any] | None) -> Where:
    if isinstance(given, str):
        name, equals, value = given.partition("=")
        if not equals:
            raise UsageError(f"'{given}' is not a slice", fix='Write it as where={"category": "billing"}.')
        return {name.strip(): (value.strip(),)}
    return {name: tuple(str(as_text(item)) for item in as_list(value)) for name, value in (given or {}).items()}


def _yaml(document: Mapping[str, Any]) -> str:
    # The copy shares no lists, so that YAML gets no aliases.
    return yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False, width=10_000).rstrip("\n")


@dataclass(frozen=True)
class TemplateFunctions:
    """The functions that a template may call."""

    runs: CitedRuns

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
        return wording.link(self.runs.figures(suite, at, holdout).cite(str(metric), selection), full=full)

    def table(
        self, suite: str, metrics: Names = None, *, by: str | None = None, at: Names = None, holdout: bool = False
    ) -> str:
        runs = [self.runs.figures(suite, revision, holdout) for revision in _listed(at) or [self.runs.pinned.at]]
        figures = (figure for run in runs for figure in _table_figures(run, _listed(metrics), by))
        return "\n".join([wording.TABLE_HEAD, *map(wording.row, figures)])

    def slice_fields(self, suite: str, *, at: str | None = None, holdout: bool = False) -> list[str]:
        labels = reported_slices(self.runs.figures(suite, at, holdout).measured.suite)
        return list(dict.fromkeys(label.partition("=")[0] for label in labels))

    def model_index(
        self, suites: Names = None, *, at: str | None = None, task: str = "text-generation", holdout: bool = False
    ) -> str:
        runs = [self.runs.figures(suite, at, holdout) for suite in _listed(suites) or self.runs.suites()]
        results = [
            {
                "task": {"type": task},
                "dataset": wording.metadata_dataset(figures.run),
                "metrics": [wording.metadata_metric(figures.cite(name, {})) for name in _headline_metrics(figures.run)],
            }
            for figures in runs
        ]
        models = dict.fromkeys(wording.model_name(figures.run) for figures in runs)
        return _yaml({"model-index": [{"name": wording.MODEL_SEPARATOR.join(models), "results": results}]})

    def front_matter(
        self,
        suites: Names = None,
        *,
        at: str | None = None,
        task: str = "text-generation",
        holdout: bool = False,
        **metadata: Any,
    ) -> str:
        index = self.model_index(suites, at=at, task=task, holdout=holdout)
        return "\n".join(["---", *([_yaml(metadata)] if metadata else []), index, "---"])


def _table_figures(figures: Figures, metrics: Sequence[str], by: str | None) -> Iterator[Figure]:
    for name in metrics or [name for name in _headline_metrics(figures.run) if by is None or name not in AMOUNTS]:
        whole = figures.cite(name, {})
        if by is None:
            yield whole
            continue
        for value, cases in figures.slices(by).items():
            if any(whole.cells[case].value is not None for case in cases if case in whole.cells):
                yield figures.cite(name, {by: (value,)})


def _line_of(error: Exception, name: str, templates: set[str]) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in templates]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name


def render_card(template: Path, runs: CitedRuns) -> str:
    session, helpers = runs.session, TemplateFunctions(runs)
    name, files = template.name, set[str]()

    def load(wanted: str) -> tuple[str, str, None]:
        """The template or a file that it includes, and how errors should name that."""
        path = template.parent / wanted
        shown = os.path.relpath(path, session.cwd)
        if path != template and not path.resolve().is_relative_to(session.top):
            raise DefinitionError(f"'{wanted}' lies outside the repository", fix="Include only committed files.")
        if not path.is_file():
            raise DefinitionError(f"there is no file '{shown}'", fix="Correct the path.")
        files.add(shown)
        return read_text(path, shown), shown, None

    environment = ImmutableSandboxedEnvironment(
        loader=FunctionLoader(load), undefined=StrictUndefined, keep_trailing_newline=True
    )
    # Rendering must be repeatable.
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters["plain"] = markdown_text
    environment.globals["suites"] = _Suites(runs)
    for helper in (helpers.claim, helpers.table, helpers.slice_fields, helpers.model_index, helpers.front_matter):
        environment.globals[helper.__name__] = helper
    try:
        return environment.get_template(name).render()
    except TemplateSyntaxError as error:
        where = f"{error.filename or name}:{error.lineno}"
        raise DefinitionError(error.message or "invalid template", where=where, fix="Correct the template.") from error
    except EvregError as error:
        error.where = error.where or _line_of(error, name, files)
        raise
    except Exception as error:
        what = str(error).replace("TemplateFunctions.", "")
        fix = "A card may use claim, table, slice_fields, front_matter, model_index and suites."
        raise DefinitionError(what, where=_line_of(error, name, files), fix=fix) from error

"""A page, its styles, its script and its data, as one file."""

import base64
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evreg import __version__
from evreg.describe import count
from evreg.features.audit.cards import wording as claims
from evreg.features.audit.cards.view import signed_by
from evreg.hashing import short
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Stored
from evreg.models.verdict import RuleResult, rank
from evreg.render.text import inert
from evreg.render.verdict import rule_counts, rule_name
from evreg.web import charts, matrices, tables
from evreg.web.cases import CaseTable, case_table
from evreg.web.content import Page, SuiteView

ASSETS = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class _Section:
    view: SuiteView
    rules: list[RuleResult]
    metrics: list[tables.Table]
    slices: list[tables.Table]
    trade: list[charts.Scatter]
    matrices: list[matrices.Matrix]
    cases: CaseTable


def _section(page: Page, view: SuiteView) -> _Section:
    measured, cases = view.candidate.measured, case_table(view)
    rules = [rule for rule in page.gate.rules if rule.suite == measured.run.label] if page.gate else []
    if view.baseline and view.result:
        trade = charts.trade_between_sides(view.result.metrics, view.baseline.measured.run, measured.run)
    else:
        trade = charts.trade_between_runs([Stored(measured.id, 0, measured.run), *view.peers])
    return _Section(
        view=view,
        rules=sorted(rules, key=lambda rule: -rank(rule.verdict)),
        metrics=list(tables.metric_tables(view)),
        slices=list(tables.slice_tables(view)),
        trade=list(trade),
        matrices=[*matrices.flips(view), *cases.answers.matrices(), *matrices.judge_matrices(view)],
        cases=cases,
    )


def _printable(value: Any) -> Any:
    """Control characters are spelt out, before Jinja2 escapes the markup."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _data(value: Any) -> Markup:
    """JSON without `<`, so that nothing in it can end its script element."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))


def _asset(name: str) -> dict[str, Markup]:
    """Its text, and the hash by which the page's security policy allows it and nothing else."""
    text = (ASSETS / name).read_text(encoding="utf-8")
    return {"text": Markup(text), "hash": Markup(base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())}


def render_page(page: Page) -> str:
    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (
        *(claims.reading, claims.span, claims.model_name, tables.change, tables.change_span, charts.tick_label),
        *(charts.Timeline, charts.trade_between_runs, rule_name, rule_counts, signed_by, short, count),
    )
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"AMOUNTS": AMOUNTS}
    environment.filters["data"] = _data
    return environment.get_template("page.html.j2").render(
        page=page,
        sections=[_section(page, view) for view in page.suites],
        style=_asset("page.css"),
        script=_asset("page.js"),
        version=__version__,
    )

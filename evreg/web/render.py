"""A page, its styles, its script and its data, as one file."""

from dataclasses import dataclass
from typing import Any

from evreg.features.audit.cards import wording as claims
from evreg.features.audit.cards.view import signed_by
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Stored
from evreg.models.verdict import RuleResult, rank
from evreg.render import html
from evreg.render.verdict import rule_counts, rule_name
from evreg.web import charts, matrices, tables
from evreg.web.cases import CaseTable, case_table
from evreg.web.content import Page, SuiteView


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


def render_page(page: Page) -> str:
    helpers = (
        *(claims.reading, claims.span, claims.model_name, tables.change, tables.change_span, charts.tick_label),
        *(charts.Timeline, charts.trade_between_runs, rule_name, rule_counts, signed_by),
    )
    values: dict[str, Any] = {helper.__name__: helper for helper in helpers}
    sections = [_section(page, view) for view in page.suites]
    return html.render_page("evreg.web", "page.html.j2", page=page, sections=sections, AMOUNTS=AMOUNTS, **values)

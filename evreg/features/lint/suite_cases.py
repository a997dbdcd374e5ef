"""The cases of several suites together."""

from collections.abc import Iterable

from evreg.models.suite import Case, Suite

SuiteCase = tuple[str, Case]  # with its suite's name


def all_cases(suites: Iterable[Suite]) -> list[SuiteCase]:
    return [(suite.name, case) for suite in suites for case in suite.cases.values()]


def once_each(cases: Iterable[SuiteCase]) -> list[SuiteCase]:
    """A case that several suites select from one file is one case."""
    return list({(case.where, case.id): (suite, case) for suite, case in cases}.values())

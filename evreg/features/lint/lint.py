"""`evreg lint`: check the work tree's definitions. Nothing is run, fetched or recorded."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import some
from evreg.errors import EvregError, UsageError, suggest
from evreg.features.lint import cases as lint_cases
from evreg.features.lint.findings import LEVELS, Finding, LintResult, finding, invalid, view
from evreg.features.lint.policies import PolicyLint
from evreg.features.lint.risks import SuiteCase, cases_of, cover_risks, once_each, register_of
from evreg.features.lint.rubrics import RubricLint
from evreg.gating.rehearsal import flakiest
from evreg.ledger.contents import read_suite
from evreg.models.base import as_list
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.suite import Suite, SuiteFile
from evreg.project.documents import parse_yaml, position, validate
from evreg.project.instruments import load_check
from evreg.project.project import CONFIG, Project, parse_policy
from evreg.systems.providers.base import provider_location
from evreg.workflows.aliases import Aliases
from evreg.workflows.session import Folder, Session, working_project
from evreg.workflows.system_runs import older_runs

MOST_SEARCHED_BYTES = 32 * 2**20
_RECENT_RUNS = 500
# Named nearly like a definition, in a place where evreg does not look.
_STRAY = r"(?i:suites/(.+/)?suite\.ya?ml|\.evreg/(config\.yml|(policies|suites)/.+\.ya?ml))"


class _Lint:
    def __init__(self, session: Session, project: Project) -> None:
        self.session, self.project = session, project
        self.found: list[Finding] = []
        self.suites: list[Suite] = []
        self.policies: dict[str, Policy] = {}

    @contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        """Mistakes within become findings, and lint carries on."""
        try:
            yield
        except EvregError as error:
            self.found += invalid(error, path)

    def _check_suite_file(self, path: str, *, checks: bool) -> None:
        """Its settings and its checks, each apart, so that a mistake in one does not hide those in the other."""
        with self._reporting(path):
            document = parse_yaml(self.project.text(path), path)
            for check in as_list(document.get("checks")) if checks and isinstance(document, dict) else ():
                with self._reporting(path):
                    load_check(check, self.project.resources(posixpath.dirname(path)), path)
            validate(SuiteFile, document, path)

    def load(self) -> None:
        project, config = self.project, None
        with self._reporting(project.path(CONFIG)):
            config = project.config
            for spec in (*config.systems.values(), *config.judges.values()):
                if spec.chat:
                    provider_location(spec.chat.provider)
        for name, path in project.suite_paths.items():
            splits = {}
            with self._reporting(path):
                splits = project.splits(name) if config else {}
            if not splits:
                self._check_suite_file(path, checks=bool(config))
            for split in splits.values():
                self.suites.append(split.suite)
                with self._reporting(path):
                    project.system(split)
        for path in project.policy_paths.values():
            with self._reporting(path):
                self.policies[path] = parse_policy(project.text(path), path)

    def _imported(self) -> Iterator[Suite]:
        """Suites without a definition, as their newest runs on this machine describe them."""
        ledger, seen = self.session.ledger, set(self.project.suite_paths)
        for stored in ledger.newest_runs(_RECENT_RUNS):
            if stored.record.imported and stored.record.root == self.project.root and stored.record.suite not in seen:
                seen.add(stored.record.suite)
                yield read_suite(ledger, stored)

    def _policies_over(self, suites: Iterable[Suite]) -> Iterator[Finding]:
        project, by_label = self.project, {suite.label: suite for suite in suites}
        defined = Definitions(True, project.root, suites=by_label, signers=project.signers, files=project.tree.files)
        unreadable = project.suite_paths.keys() - {suite.name for suite in by_label.values()}
        for path, policy in self.policies.items():
            yield from PolicyLint(policy, path, parse_yaml(project.text(path), path), defined, unreadable).findings()

    def policy_findings(self) -> Iterator[Finding]:
        found = list(self._policies_over(self.suites))
        may_be_imported = any(item.code in ("rule_unmatched", "unchecked") for item in found)
        yield from self._policies_over([*self.suites, *self._imported()]) if may_be_imported else found
        for suite in self.suites:
            if suite.holdout and not any(item.holdout and item.covers(suite.name) for item in self.policies.values()):
                message = "no policy demands this suite's held-out cases, so the gate never judges them"
                fix = "Add a policy with `stage: release` and `holdout: true`."
                yield finding("holdout_unused", self.project.suite_paths[suite.name], message, fix)

    def anchor_findings(self) -> Iterator[Finding]:
        """Any other name that is unknown here may be one that the remote has."""
        session = self.session
        for path, policy in self.policies.items():
            if (name := policy.anchor) and not name.startswith("@") and not session.history.local(name):
                if name in Aliases(session.ledger, session.signers, session.root).names:
                    where = position(path, parse_yaml(self.project.text(path), path), ["anchor"])
                    message = f"the anchor '{name}' is no branch or tag, but there is an alias of that name"
                    yield finding("rule_unmatched", where, message, f'Write it as: anchor: "@{name}"')

    def stray_files(self) -> Iterator[Finding]:
        project = self.project
        stray = re.compile(re.escape(f"{project.root}/" if project.root else "") + _STRAY)
        for path in sorted({*filter(stray.fullmatch, project.tree.files)} - {*project.suite_paths.values()}):
            fix = f"evreg reads only {CONFIG}, suites/NAME/suite.yaml and policies/NAME.yaml."
            yield finding("stray_definition", path, "this file has no effect where it is", fix)

    def _searchable(self, cases: Iterable[SuiteCase]) -> Iterator[tuple[str, str]]:
        """Recorded outputs may echo their question, and reach no system."""
        project, tree = self.project, self.project.tree
        own = {tree.resolve(lint_cases.file_of(case)) for _, case in cases}
        own |= {project.path(spec.replay) for spec in project.config.systems.values() if spec.replay}
        for name in sorted(tree.files.keys() - own):
            if (path := self.session.top / name).is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    if b"\0" in file.read(8000):
                        continue
                if path.stat().st_size <= MOST_SEARCHED_BYTES:
                    yield name, path.read_text(encoding="utf-8", errors="replace")
                else:
                    message = f"over {MOST_SEARCHED_BYTES // 2**20} MiB, so it was not searched for held-out text"
                    self.found.append(finding("unchecked", name, message, "Split it, or check it yourself."))

    def case_findings(self, cases: list[SuiteCase], review_days: int) -> Iterator[Finding]:
        each = [case for _, case in once_each(cases)]
        yield from lint_cases.leaks(each, self._searchable(cases))
        yield from lint_cases.personal_data(each)
        yield from lint_cases.duplicates(each)
        yield from lint_cases.housekeeping(each, self.session.now.date(), review_days)
        for suite in self.suites:
            yield from lint_cases.stale_cases(suite)

    def risk_findings(self, cases: list[SuiteCase]) -> Iterator[Finding]:
        path, risks = register_of(self.project)
        if path and {suite.name for suite in self.suites} == self.project.suite_paths.keys():
            for risk in cover_risks(risks, cases, self.session.now.date()):
                if not risk.covered:
                    message = f"the risk '{risk.id}' is covered by {risk.gating} of {risk.min_cases} cases needed"
                    yield finding("risk_uncovered", path, message, "Add cases; `evreg coverage` shows the gaps.")

    def flaky_cases(self) -> Iterator[Finding]:
        for suite in self.suites:
            with suppress(EvregError):  # lint fetches nothing, and needs no runs
                if flaky := flakiest(older_runs(self.session, suite), suite):
                    shown = some([f"{case} ({rate:.0%})" for case, rate in flaky.items()])
                    message = f"these cases most often differ from their usual result, with the same system: {shown}"
                    fix = "They take most of the gate's samples. Make their questions or checks less ambiguous."
                    yield finding("flaky", self.project.suite_paths[suite.name], message, fix, flaky)

    def run(self, review_days: int) -> int:
        """Returns how many cases there are."""
        self.load()
        cases = cases_of(self.suites)
        steps = (
            self.stray_files(),
            self.policy_findings(),
            self.anchor_findings(),
            RubricLint(self.project, self.session.git).findings(self.suites),
            self.case_findings(cases, review_days),
            self.risk_findings(cases),
            self.flaky_cases(),
        )
        for step in steps:
            with self._reporting(self.project.path(CONFIG)):
                self.found.extend(step)
        return len(once_each(cases))


@command(SUITES, view)
def lint(
    strict: Annotated[bool, o.flag("Exit 1 for warnings too.")] = False,
    ignore: Annotated[Sequence[str], o.option("CODE", "Leave out this kind of finding; may be repeated.")] = (),
    review_days: Annotated[
        int, o.option("DAYS", "How long after its `reviewed` date a case is overdue.", min=0, max=36500)
    ] = 365,
    cwd: Folder = None,
) -> LintResult:
    """Check the work tree's definitions and cases.

    Exits 2 for invalid definitions, 1 for what makes the gate wrong or leaks, and 0 for warnings alone.

    Example: evreg lint --strict
    """
    ignore = [code.strip().replace("-", "_") for written in ignore for code in written.split(",")]
    for code in sorted({*ignore} - (ignorable := LEVELS.keys() - {"invalid"})):
        raise UsageError(f"'{code}' is not a finding that can be ignored", fix=suggest(code, ignorable))
    session = Session(cwd)
    work = _Lint(session, working_project(session))
    cases = work.run(review_days)
    distinct = {(found.where, found.message): found for found in work.found if found.code not in ignore}
    findings = sorted(distinct.values(), key=lambda found: list(LEVELS).index(found.code))
    levels = {found.level for found in findings}
    return LintResult(
        exit_code=2 if "error" in levels else int("problem" in levels or (strict and "warning" in levels)),
        suites=len(work.project.suite_paths),
        cases=cases,
        policies=len(work.project.policy_paths),
        findings=findings,
    )

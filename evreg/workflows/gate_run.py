"""`gate --run`: decide, meet every need that a machine can, and decide again."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from evreg.errors import BudgetSpent, EvregError, InputUnavailable, Interrupted, RemoteError, UsageError
from evreg.gating.attribution import is_failed_sample
from evreg.gating.decision import contexts_of, find
from evreg.gating.inputs import GateInput, SuiteInput
from evreg.gating.needs import BY_JUDGE, BY_MACHINE, command_to_run, is_for_machine, suite_of
from evreg.gating.planning import Step, next_steps
from evreg.gating.pooling import WINDOW
from evreg.gating.rehearsal import expected_samples, scores_by_check, tolerances_of, varied_cases
from evreg.gating.sampling import Varied
from evreg.hashing import short
from evreg.models.facts import Measured
from evreg.models.outcomes import one_line
from evreg.models.suite import suite_label
from evreg.models.verdict import BASELINE, CANDIDATE, GateResult, Need, Reason
from evreg.runner.checkouts import LatestSetup
from evreg.workflows.error_causes import with_error_causes
from evreg.workflows.estimate import as_if_done, estimate_plans
from evreg.workflows.gate import decided, reused_calls, verdict_on
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.judging.session import JudgeTask
from evreg.workflows.measuring import RunReport, carry_out
from evreg.workflows.need_plans import NeedPlanner
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import RunPlan
from evreg.workflows.push import push_with
from evreg.workflows.system_runs import older_runs, system_under


@dataclass
class GateRun:
    """`kinds` narrows the needs that are met, as for `confirm`, which only takes samples."""

    sides: GateSides
    options: RunOptions
    push: bool = False
    kinds: Collection[str] = BY_MACHINE
    reports: list[RunReport] = field(default_factory=list)
    errors: list[EvregError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.session, self.is_whole = self.sides.session, "run" in self.kinds
        self.sides.is_running = self.is_whole
        self.loader = GateLoader(self.sides)
        self._unmet: dict[Need, str] = {}
        self._tried: set[object] = set()
        self._varied: dict[str, Varied] = {}

    def _planner(self, need: Need) -> NeedPlanner:
        return NeedPlanner(self.loader, self.gate, need, self.options)

    def _varied_cases(self, need: Need) -> Varied:
        """By older runs only. Those that are pooled now would make the choice of samples depend on them."""
        suite = suite_of(self.gate, need)
        assert suite
        if suite.label not in self._varied:
            ours, theirs = suite.candidate.records, suite.baseline.records
            since = min(record.position for record in ours)
            today = (r for r in theirs if self.session.now - datetime.fromisoformat(r.run.created) <= WINDOW)
            pooled = {record.id for record in (*ours, *today, *suite.earlier)}
            defined = suite.baseline.suite or ours[0].suite
            older = older_runs(self.session, defined, lambda run: run.position < since and run.id not in pooled)
            self._varied[suite.label] = varied_cases(scores_by_check(older, defined)) if len(older) > 1 else {}
        return self._varied[suite.label]

    def _measure(self, planner: NeedPlanner) -> None:
        report = carry_out(planner.run_plan())
        self.reports.append(report)
        run, side = report.run.record, self.sides.named(planner.need.side)
        if report.stopped:
            raise report.stopped
        if run.status == "partial" or (run.status == "draft" and not self.sides.candidate.is_workspace):
            raise UsageError(f"its run cannot count: {run.status_reason}", fix="Run it again.")
        health = self.sides.health_limit(planner.trusted_name)
        if run.purpose == "sample" and is_failed_sample(self.loader.measured(side, report.run), health):
            what = f"{run.ruled_error_rate:.0%} of a sample's calls to {side.name} failed"
            raise UsageError(what, fix=f"See why with: evreg show {short(report.run.id)}")

    def _ask_judge(self, planner: NeedPlanner) -> None:
        for task in planner.judge_tasks():
            task.carry_out()

    def _refuse_if_samples_went_unused(self, need: Need) -> None:
        """Otherwise the same samples would be asked for, and paid for, without end."""
        label = suite_label(need.suite, need.holdout)
        taken = (report.run for report in self.reports if report.run.record.purpose == need.kind == "sample")
        if unused := [run.id for run in taken if run.record.label == label and not self.found.has_pooled(run.id)]:
            what = f"the sample {short(unused[0])} does not count for this change"
            raise UsageError(what, fix="Commit, push, and let CI take the samples.")

    def _take(self, step: Step) -> None:
        self._tried.add(step.key)
        try:
            self._refuse_if_samples_went_unused(step.work)
            (self._ask_judge if step.work.kind in BY_JUDGE else self._measure)(self._planner(step.work))
        except (Interrupted, RemoteError, InputUnavailable):
            raise
        except EvregError as error:
            self.errors.append(error)
            cause = one_line(f"that could not be mended here: {error}".replace("\n", ". "))
            self._unmet |= dict.fromkeys(step.meets, cause)
        if self.push:
            push_with(self.session)

    def _needs_own_run(self, suite: SuiteInput) -> bool:
        """A commit gets a run of its own suite even where others' results would do, since cards cite one."""
        ours, system = suite.candidate, system_under(self.sides.candidate, (suite.name, suite.holdout), None)
        if system is None or ours.imported:
            return False
        if self.options.no_cache:
            return True
        if ours.absent:
            # The outputs of runs from before system hashes are only re-scored.
            return ours.absent.code == "missing_run" and all(record.run.system_hash for record in ours.records)
        return self.sides.stage == "release" or ours.needs_own_run

    def _own_runs(self) -> list[Step]:
        suites, afresh = filter(self._needs_own_run, self.gate.suites if self.is_whole else ()), self.options.no_cache
        needs = (Need(kind="run", suite=suite.name, holdout=suite.holdout, afresh=afresh) for suite in suites)
        return [Step(need, (need,), ("run", need)) for need in needs if ("run", need) not in self._tried]

    def _next(self) -> tuple[GateResult, list[Step]]:
        self.gate = replace(self.loader.load(sampling=self.is_whole), unmet=self._unmet)
        self.found = find(self.gate)
        result = decided(self.sides, self.gate, self.found)
        steps = next_steps(self.gate, self.found, result, self._tried, self._varied_cases, self.kinds)
        baseline_first = steps and steps[0].work.kind in ("join", "run") and steps[0].work.side != CANDIDATE
        if baseline_first or (result.overridden and result.verdict == "pass"):
            return result, steps
        return result, self._own_runs() or steps

    @property
    def _spent_budget(self) -> BudgetSpent | None:
        return next((error for error in self.errors if isinstance(error, BudgetSpent)), None)

    def _result(self) -> GateResult:
        """Work that was wanted and not done is never a pass, even where no requirement was waiting for it."""
        waiting = {reason.need for reason in self.found.reasons if reason.level != "pass"}
        own = [need for need in self._unmet if need.kind == "run" and need.side == need.suite_from == CANDIDATE]
        if waiting.isdisjoint(self._unmet) and (own or self._spent_budget):
            need = next(iter(own or self._unmet))
            message = f"{need.suite}: more had to be measured"
            self.found.reasons.append(
                Reason(code="missing_run", level="refused", subject=need.suite, message=message, need=need)
            )
        result = with_error_causes(self.session, verdict_on(self.sides, self.gate, self.found))
        if self.options.budget is not None and self._spent_budget and result.verdict == "refused":
            step = f"{command_to_run(self.gate)} --budget {self.options.budget:g}  # this clone keeps what was paid for"
            return result.but(next_step=step)
        return result

    def meet_needs(self) -> GateResult:
        with LatestSetup() as self.options.latest_setup:
            while (steps := self._next()[1]) and not self._spent_budget:
                for step in steps:
                    self._take(step)
        self.gate = replace(self.gate, is_exhausted=self.is_whole)
        result, pool = self._result(), self.options.pool
        reused = reused_calls(self.gate, result, [report.run.id for report in self.reports if report.is_new])
        return result.but(calls=pool.calls + reused, spent=pool.spent)

    def _with_run(self, gate: GateInput, need: Need, run: Measured) -> GateInput:
        suite = suite_of(gate, need)
        assert suite
        sides = {CANDIDATE: suite.candidate, BASELINE: suite.baseline, **suite.anchors}
        for role, side in sides.items():
            if role == need.side or side.system == sides[need.side].system:
                sides[role] = replace(side, records=[*side.records, run], absent=None)
        done = replace(suite, candidate=sides.pop(CANDIDATE), baseline=sides.pop(BASELINE), anchors=sides)
        return replace(gate, suites=[done if item is suite else item for item in gate.suites])

    def _foreseen_work(self) -> Iterator[tuple[Need, RunPlan | JudgeTask[Any]]]:
        """Each run is taken to go well. Only real results can say which samples are needed, or what follows them."""
        steps, gate = self._next()[1], self.gate
        while steps:
            for step in steps:
                need = step.work
                self._tried.add(step.key)
                with suppress(EvregError):
                    if need.kind in BY_JUDGE:
                        yield from ((need, task) for task in self._planner(need).judge_tasks())
                    elif need.kind == step.meets[0].kind:
                        yield need, (plan := self._planner(need).run_plan())
                        if need.kind in ("run", "rescore"):
                            gate = self._with_run(gate, need, as_if_done(plan))
            if steps[0].work.kind == "sample":
                return
            found, kinds = find(gate), set(BY_MACHINE) - ({"sample"} if gate is not self.gate else set())
            result = decided(self.sides, gate, found)
            # A perfect baseline would block any candidate that has a fault.
            result = result if gate is self.gate else result.but(reasons=[r for r in result.reasons if r.need])
            steps = self._own_runs() or next_steps(gate, found, result, self._tried, self._varied_cases, kinds)

    def dry_run(self) -> GateResult:
        """The work that is known to be needed. What it shows may call for more."""
        work = list(self._foreseen_work())
        names = {id(plan): self.sides.named(need.side).name for need, plan in work}
        estimate = estimate_plans(
            [plan for _, plan in work if isinstance(plan, RunPlan)],
            lambda plan: f"{plan.target.loaded.suite.label} at {names[id(plan)]}",
            [task for _, task in work if isinstance(task, JudgeTask)],
        )
        self.found.reasons[:0] = self._foreseen_samples()
        return self._result().but(plan=estimate)

    def _foreseen_samples(self) -> Iterator[Reason]:
        unsettled = {reason.suite for reason in self.found.reasons if is_for_machine(self.gate, reason.need)}
        for context in contexts_of(self.gate, self.gate.candidate, CANDIDATE):
            scope = context.scope
            if context.label not in unsettled or scope.deterministic or not context.suite.candidate.can_sample:
                continue
            scores = scores_by_check(older_runs(self.session, scope.suite), scope.suite)
            likely = expected_samples(scores, tolerances_of(context.requirements, scores), scope.most_sample_calls)
            guess = f"older runs suggest about {likely:,}" if scores else "there are no older runs to guess from"
            message = (
                f"if the change makes fresh calls, samples may add up to {scope.most_sample_calls:,} more; {guess}"
            )
            yield context.reason("samples", "samples", message)

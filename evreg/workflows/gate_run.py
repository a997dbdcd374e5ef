"""`gate --run`: decide, meet every need that a machine can, and decide again."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from evreg.errors import (
    BudgetSpent,
    DamagedRecord,
    EvidenceMissing,
    EvregError,
    InputUnavailable,
    Interrupted,
    RemoteError,
    UsageError,
)
from evreg.gating.decision import contexts_of, find
from evreg.gating.inputs import GateInput, SuiteInput
from evreg.gating.needs import BY_MACHINE, is_for_machine, suite_of
from evreg.gating.planning import Step, next_steps
from evreg.gating.pooling import WINDOW
from evreg.gating.rehearsal import expected_samples, scores_by_check, tolerances_of, varied_cases
from evreg.gating.requirements import requirements_of, scope_of
from evreg.gating.sampling import Varied
from evreg.hashing import short
from evreg.models.outcomes import one_line
from evreg.models.records import CallCounts, Run, Stored
from evreg.models.verdict import BASELINE, CANDIDATE, GateResult, Need, Reason
from evreg.project import inputs
from evreg.vcs import signing
from evreg.workflows import side_runs
from evreg.workflows.estimate import estimate_plans
from evreg.workflows.gate import verdict_on
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.judging.needs import judge_tasks
from evreg.workflows.judging.session import JudgeTask
from evreg.workflows.measuring import RunReport, carry_out
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import RunPlan, plan_cases, plan_rescore, plan_retry, plan_run, plan_sample
from evreg.workflows.push import push_with
from evreg.workflows.recording import total
from evreg.workflows.session import environment_label, is_in_ci
from evreg.workflows.target import RunTarget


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
        self.loader = GateLoader(self.sides, only_ci=self.is_whole and is_in_ci())
        self._unmet: dict[Need, str] = {}
        self._tried: set[object] = set()
        self._varied: dict[str, Varied] = {}
        self._judged = CallCounts(), list[float | None]()

    def _load(self) -> GateInput:
        self.gate = replace(self.loader.load(sampling=self.is_whole), unmet=self._unmet)
        return self.gate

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
            older = side_runs.older_runs(
                self.session, defined, lambda run: run.position < since and run.id not in pooled
            )
            self._varied[suite.label] = varied_cases(scores_by_check(older, defined)) if len(older) > 1 else {}
        return self._varied[suite.label]

    def _target(self, need: Need, suite_hash: str | None = None) -> RunTarget:
        """With `suite_hash`, under whichever side's suite has that hash."""
        suite = suite_of(self.gate, need)
        assert suite
        roles = (need.suite_from, need.side, CANDIDATE, BASELINE)
        defined = ((role, suite.side(role).suite) for role in roles)
        role, chosen = next(((r, s) for r, s in defined if s and suite_hash in (None, s.hash)), (need.side, None))
        if chosen and (own := suite.side(need.side).suite) and own.hash == chosen.hash:
            role, chosen = need.side, own
        side, source = self.loader.side(need.side), self.loader.side(role)
        loaded = source.project.suite(chosen.name, chosen.holdout) if source.project and chosen else None
        if not (side.project and source.project and loaded):
            raise UsageError(f"{side.name} cannot be run from its definitions", fix="Record it with: evreg run")
        return RunTarget(self.session, side.project, source.project, loaded).in_place()

    def _advisory(self, suite: SuiteInput) -> set[str]:
        """The checks that are advisory on every side that has them."""
        gate, names, binding = self.gate, set[str](), set[str]()
        for definitions, defined in ((gate.candidate, suite.candidate.suite), (gate.baseline, suite.baseline.suite)):
            if defined:
                scope = scope_of(definitions, defined, self.sides.stage, gate.now.date())
                required = (item for item in requirements_of(scope, self.sides.stage) if not item.advisory)
                names |= scope.advisory
                binding |= {*(defined.instruments.keys() - scope.advisory), *(c for r in required for c in r.checks)}
        return names - binding

    def _options(self, need: Need) -> RunOptions:
        suite, baseline = suite_of(self.gate, need), self.sides.baseline.project
        assert suite
        name = (suite.baseline.suite or suite).name
        is_release = self.sides.stage == "release" and need.side == CANDIDATE and need.kind == "run"
        return replace(
            self.options,
            environment=need.environment or self.options.environment,
            no_cache=need.afresh or is_release or (self.options.no_cache and need.kind == "run"),
            trusts=lambda run: self.loader.builds_on(run, name),
            baselines=[baseline] if baseline else [],
            for_gate=True,
            advisory=self._advisory(suite),
        )

    def _refuse_if_unsigned(self, need: Need) -> None:
        suite = suite_of(self.gate, need)
        assert suite
        name = (suite.baseline.suite or suite).name
        trusted = self.sides.trusted_definitions
        if demands := [
            {*map(str.casefold, p.trusted_runners)}
            for p in trusted.policies.values()
            if p.trusted_runners and p.applies_at(self.sides.stage) and p.covers(name)
        ]:
            key = self.session.signing_key(self.options.key)
            names = signing.signers_of(b"", signing.sign(b"", key), trusted.signers) if key else ()
            if not all(demand.intersection(map(str.casefold, names)) for demand in demands):
                raise UsageError("a result counts only if a trusted runner signs it", fix="Pass that runner's --key.")

    def _refuse_if_it_would_not_count(self, need: Need, target: RunTarget) -> None:
        suite = suite_of(self.gate, need)
        assert suite
        side = suite.side(need.side)
        if not side.can_run and need.kind != "rescore":
            what = f"{side.name} needs other packages than this change, so it is not run here"
            raise UsageError(what, fix=f"Give the system a `setup` command, or run `evreg gate --run` on {side.name}.")
        self._refuse_if_unsigned(need)
        runs = [record.run for record in side.records]
        if need.kind == "sample" and runs:
            if runs[-1].model_hash != inputs.model_hash(target.system, os.environ):
                what = f"{side.name} was run under other values of {', '.join(target.system.spec.env)}"
                raise UsageError(what, fix="Set them as they were.")
            by_ci = any(record.run.is_from_ci for record in suite.candidate.records) and any(
                run.is_from_ci for run in runs
            )
            if by_ci and not is_in_ci() and environment_label(self.options.environment) != "ci":
                raise UsageError("CI measured this commit, so only CI's samples count", fix="Run the job again.")

    @staticmethod
    def _rescoring(target: RunTarget, options: RunOptions, run: Stored[Run] | None) -> RunPlan | None:
        """None if the outputs are gone, so that the system must be asked again."""
        with suppress(EvidenceMissing, DamagedRecord):
            return plan_rescore(target, options, run) if run else None
        return None

    def _plan(self, need: Need) -> RunPlan:
        options = self._options(need)
        run: Stored[Run] | None = self.session.ledger.by_prefix(Run, need.run) if need.run else None
        target = self._target(need, run.record.suite_hash if run and need.kind == "retry" else None)
        if need.kind == "sample":
            plan = plan_sample(target, options, dict(need.repeats), need.checks, follow_up=need.follow_up)
        elif need.kind == "retry":
            plan = plan_retry(target, options, run)
        else:
            plan = self._rescoring(target, options, run) or (plan_cases if need.afresh else plan_run)(target, options)
        if not plan.is_done:
            self._refuse_if_it_would_not_count(
                need.model_copy(update={"kind": "run"}) if plan.calls_system and need.kind == "rescore" else need,
                target,
            )
        return plan

    def _measure(self, need: Need) -> None:
        report = carry_out(self._plan(need))
        self.reports.append(report)
        run = report.run.record
        if report.stopped:
            raise report.stopped
        if run.status == "partial" or (run.status == "draft" and not self.sides.candidate.is_workspace):
            raise UsageError(f"its run cannot count: {run.status_reason}", fix="Run it again.")
        if need.kind == "sample" and not need.follow_up and (run.metrics["error_rate"].value or 0) > 0.5:
            raise UsageError("most of a sample's calls failed", fix=f"See why with: evreg show {short(report.run.id)}")

    def _take(self, step: Step) -> None:
        self._tried.add(step.key)
        try:
            if step.work.kind in ("calibrate", "prefer"):
                self._ask_judge(step.work)
            else:
                self._measure(step.work)
        except (Interrupted, RemoteError, InputUnavailable):
            raise
        except EvregError as error:
            self.errors.append(error)
            cause = one_line(f"that could not be mended here: {error}".replace("\n", ". "))
            self._unmet |= dict.fromkeys(step.meets, cause)
        if self.push:
            push_with(self.session)

    def _ask_judge(self, need: Need) -> None:
        self._refuse_if_unsigned(need)
        for task in judge_tasks(need, self.loader, self._options(need)):
            report, calls = task.carry_out()
            self._judged = self._judged[0] + calls, [*self._judged[1], report.judge_cost if calls.made else 0.0]

    def _own_runs(self) -> list[Step]:
        """A commit gets a run of its own suite even where others' results would do, since cards cite one."""
        steps = []
        for suite in self.gate.suites if self.is_whole else ():
            ours = suite.candidate
            whole = all(record.run.system_hash for record in ours.records)  # older outputs are only re-scored
            lacking = ours.absent is not None and ours.absent.code == "missing_run" and whole
            if (
                ours.suite
                and not ours.imported
                and (lacking or (self.sides.stage == "release" and not ours.absent) or self.options.no_cache)
            ):
                need = Need(kind="run", suite=suite.name, holdout=suite.holdout)
                steps.append(Step(need, (need,), ("run", need)))
        return [step for step in steps if step.key not in self._tried]

    def _next(self) -> tuple[GateResult, list[Step]]:
        gate = self._load()
        self.found = find(gate)
        result = verdict_on(self.sides, gate, self.found, figures=False)
        steps = next_steps(gate, self.found, result, self._tried, self._varied_cases, self.kinds)
        if not (steps and steps[0].work.kind in ("join", "run") and steps[0].work.side != CANDIDATE) and not (
            result.overridden and result.verdict == "pass"
        ):
            steps = self._own_runs() or steps
        return result, steps

    def _result(self) -> GateResult:
        if (spent := next((e for e in self.errors if isinstance(e, BudgetSpent)), None)) and not any(
            r.level != "pass" and r.need in self._unmet for r in self.found.reasons
        ):
            self.found.reasons.append(
                Reason(code="missing_run", level="refused", subject="the budget", message=spent.what)
            )
        return verdict_on(self.sides, self.gate, self.found)

    def meet_needs(self) -> GateResult:
        while (steps := self._next()[1]) and not any(isinstance(error, BudgetSpent) for error in self.errors):
            for step in steps:
                self._take(step)
        self.gate = replace(self.gate, is_exhausted=self.is_whole)
        result = self._result()
        new = {report.run.id for report in self.reports if report.is_new}
        calls = sum((report.calls for report in self.reports if report.is_new), self._judged[0])
        shown = {suite.candidate_run for suite in result.suites} - new
        found = (record.run for suite in self.gate.suites for record in suite.candidate.records if record.id in shown)
        calls += CallCounts(reused=sum(run.call_total for run in found))
        spent = total([0.0, *(report.spent for report in self.reports), *self._judged[1]])
        return result.model_copy(update={"calls": calls, "spent": spent})

    def dry_run(self) -> GateResult:
        """The work that is known to be needed. What it shows may call for more."""
        result, _ = self._next()
        steps, tried = self._own_runs(), set[object]()
        tried |= {step.key for step in steps}
        while more := next_steps(self.gate, self.found, result, tried, self._varied_cases):
            steps += more
            tried |= {step.key for step in more}
            if more[0].work.kind == "sample":
                break
        plans, judging = {}, list[JudgeTask[Any]]()
        for need in (step.work for step in steps):
            with suppress(EvregError):
                if need.kind in ("calibrate", "prefer"):
                    judging += judge_tasks(need, self.loader, self._options(need))
                else:
                    plans[need] = self._plan(need)
        # Two sides with the same inputs share one run.
        distinct = {(plan.target.inputs_hash, plan.purpose): (need, plan) for need, plan in plans.items()}.values()
        names = {
            id(plan): f"{plan.target.loaded.suite.label} at {self.loader.side(need.side).name}"
            for need, plan in distinct
        }
        estimate = estimate_plans([plan for _, plan in distinct], lambda plan: names[id(plan)], judging)
        self.found.reasons[:0] = self._foreseen_samples()
        return self._result().model_copy(update={"plan": estimate})

    def _foreseen_samples(self) -> Iterator[Reason]:
        unsettled = {reason.suite for reason in self.found.reasons if is_for_machine(self.gate, reason.need)}
        for context in contexts_of(self.gate, self.gate.candidate, CANDIDATE):
            scope = context.scope
            if context.label not in unsettled or scope.deterministic or not context.suite.candidate.can_sample:
                continue
            scores = scores_by_check(side_runs.older_runs(self.session, scope.suite), scope.suite)
            likely = expected_samples(scores, tolerances_of(context.requirements, scores), scope.most_sample_calls)
            guess = f"older runs suggest about {likely:,}" if scores else "there are no older runs to guess from"
            message = f"if the change makes fresh calls, samples may add up to {scope.most_sample_calls:,}; {guess}"
            yield context.reason("samples", "samples", message)

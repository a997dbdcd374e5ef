"""From one of the gate's needs to the plan that meets it, unless its result would not count."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from evreg.errors import DamagedRecord, EvidenceMissing, UsageError
from evreg.gating.attribution import is_measured_by_ci
from evreg.gating.inputs import GateInput
from evreg.gating.needs import suite_of
from evreg.gating.requirements import active_policies, requirements_of, scope_of
from evreg.models.records import Run, Stored
from evreg.models.verdict import BASELINE, CANDIDATE, Need
from evreg.project import inputs
from evreg.vcs import signing
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.judging.needs import judge_tasks
from evreg.workflows.judging.session import JudgeTask
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import RunPlan, plan_cases, plan_rescore, plan_retry, plan_run, plan_sample
from evreg.workflows.session import environment_label, is_in_ci
from evreg.workflows.sides import includes_runners
from evreg.workflows.target import RunTarget


@dataclass
class NeedPlanner:
    loader: GateLoader
    gate: GateInput
    need: Need
    given: RunOptions

    def __post_init__(self) -> None:
        suite = suite_of(self.gate, self.need)
        assert suite
        self.sides, self.suite, self.side = self.loader.sides, suite, suite.side(self.need.side)
        self.trusted_name = suite.trusted_name

    def _advisory(self) -> set[str]:
        """The checks that are advisory on every side that has them."""
        gate, suite, names, binding = self.gate, self.suite, set[str](), set[str]()
        for definitions, defined in ((gate.candidate, suite.candidate.suite), (gate.baseline, suite.baseline.suite)):
            if defined:
                scope = scope_of(definitions, defined, gate.stage, gate.now.date())
                required = (item for item in requirements_of(scope, gate.stage) if not item.advisory)
                names |= scope.advisory
                binding |= defined.instruments.keys() - scope.advisory
                binding.update(check for item in required for check in item.checks)
        return names - binding

    @cached_property
    def options(self) -> RunOptions:
        need, given, baseline = self.need, self.given, self.sides.baseline.project
        is_release = self.gate.stage == "release" and need.side == CANDIDATE
        return replace(
            given,
            environment=need.environment or given.environment,
            no_cache=need.afresh or (need.kind == "run" and (is_release or given.no_cache)),
            trusts=lambda run: self.sides.builds_on(run, self.trusted_name),
            baselines=[baseline] if baseline else [],
            for_gate=True,
            advisory=self._advisory(),
        )

    def _target(self, suite_hash: str | None) -> RunTarget:
        """With `suite_hash`, under whichever side's suite has that hash."""
        need, own = self.need, self.side.suite
        defined = ((role, self.suite.side(role).suite) for role in (need.suite_from, need.side, CANDIDATE, BASELINE))
        fitting = ((role, suite) for role, suite in defined if suite and suite_hash in (None, suite.hash))
        role, chosen = next(fitting, (need.side, None))
        if chosen and own and own.hash == chosen.hash:
            role, chosen = need.side, own
        side, source = self.sides.named(need.side), self.sides.named(role)
        loaded = source.project.suite(chosen.name, chosen.holdout) if source.project and chosen else None
        if not (side.project and source.project and loaded):
            raise UsageError(f"{side.name} cannot be run from its definitions", fix="Record it with: evreg run")
        return RunTarget(self.sides.session, side.project, source.project, loaded).in_place()

    def _refuse_if_unsigned(self) -> None:
        trusted = self.sides.trusted_definitions
        policies = active_policies(trusted, self.gate.stage, self.trusted_name).values()
        if any(runners := [policy.trusted_runners for policy in policies]):
            key = self.sides.session.signing_key(self.given.key)
            names = signing.signers_of(b"", signing.sign(b"", key), trusted.signers) if key else ()
            if not includes_runners(names, runners):
                raise UsageError("a result counts only if a trusted runner signs it", fix="Pass that runner's --key.")

    def _refuse_if_it_would_not_count(self, plan: RunPlan) -> None:
        name, runs = self.side.name, [record.run for record in self.side.records]
        if not self.side.can_run and (plan.calls_system or self.need.kind != "rescore"):
            spec = plan.target.system.spec
            other, key = ("another server", "start") if spec.is_already_running else ("other packages", "setup")
            what = f"{name} needs {other} than this change, so it is not run here"
            raise UsageError(what, fix=f"Give the system a `{key}` command, or run `evreg gate --run` on {name}.")
        self._refuse_if_unsigned()
        if self.need.kind != "sample" or not runs:
            return
        if runs[-1].model_hash != inputs.model_hash(system := plan.target.system, os.environ):
            what = f"{name} was run under other values of {', '.join(system.spec.env)}"
            raise UsageError(what, fix="Set them as they were.")
        by_ci = all(is_measured_by_ci(side, side.records) for side in (self.side, self.suite.candidate))
        if by_ci and not is_in_ci() and environment_label(self.given.environment) != "ci":
            raise UsageError("CI measured this commit, so only CI's samples count", fix="Push, and let the job run.")

    def _cheapest(self, target: RunTarget, run: Stored[Run] | None) -> RunPlan:
        need, options = self.need, self.options
        if need.kind == "sample":
            return plan_sample(target, options, dict(need.repeats), need.checks, follow_up=need.follow_up)
        if need.kind == "retry":
            return plan_retry(target, options, run)
        with suppress(EvidenceMissing, DamagedRecord):  # if the outputs are gone, the system is asked again
            if run:
                return plan_rescore(target, options, run)
        return (plan_cases if need.afresh or self.side.needs_own_run else plan_run)(target, options)

    def run_plan(self) -> RunPlan:
        run = self.sides.session.ledger.by_prefix(Run, self.need.run) if self.need.run else None
        suites = {side.suite.hash for side in (self.side, self.suite.candidate, self.suite.baseline) if side.suite}
        if run and self.need.kind == "retry" and run.record.suite_hash not in suites:
            # Its version of the suite is gone. A new run keeps its answers, and asks the rest again.
            plan = plan_run(self._target(None), self.options)
        else:
            plan = self._cheapest(
                self._target(run.record.suite_hash if run and self.need.kind == "retry" else None), run
            )
        if not plan.is_done:
            self._refuse_if_it_would_not_count(plan)
        return plan

    def judge_tasks(self) -> Iterator[JudgeTask[Any]]:
        self._refuse_if_unsigned()
        return judge_tasks(self.need, self.loader, self.options)

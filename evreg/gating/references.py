"""Whether a candidate can be compared with a reference, and with which of its records."""

from dataclasses import dataclass, field

from evreg.describe import some
from evreg.gating.pairing import Pairing
from evreg.gating.trial import Trial
from evreg.models.facts import Absent, Measured, Reference
from evreg.models.metrics import OVER_ALL_CHECKS
from evreg.models.verdict import Reason


@dataclass
class Footing:
    """`pairing` is None when nothing can be compared. `breaks` are the checks that cannot."""

    reference: Reference
    pairing: Pairing | None = None
    breaks: dict[str, str] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)


def wants_regrading(candidate: Measured, original: Measured | Absent) -> bool:
    if isinstance(original, Absent):
        return original.code == "missing_run"
    pairing = Pairing(candidate, original)
    same_ids = candidate.suite.cases.keys() & original.suite.cases.keys()
    return (
        bool(pairing.breaks) or len(pairing.cases) < len(same_ids) or too_few(len(pairing.cases), len(original.results))
    )


def too_few(paired: int, size: int) -> bool:
    return paired * 2 < size


def remedy(trial: Trial, reference: Reference, *, stimuli_changed: bool = False, no_cache: bool = False) -> str:
    """The command that grades the reference's system with the candidate's suite."""
    if trial.candidate.run.imported:
        graded = f"{reference.name}'s answers under this change's graders"
        return f"evreg import FILE --suite {trial.suite.name} --rescores {reference.name}  # {graded}"
    source = trial.facts.candidate_name
    if stimuli_changed:
        return trial.command(f"evreg run {trial.suite.name} --at {reference.name} --suite-from {source}")
    options = ("" if source in ("HEAD", "workspace") else f" --suite-from {source}") + (
        " --no-cache" if no_cache else ""
    )
    return trial.command(f"evreg rescore {reference.name}{options}")


def _break_reason(trial: Trial, reference: Reference, check: str, cause: str) -> Reason:
    binding = [bound for bound in trial.rules if not bound.rule.advisory]
    on_check = [bound for bound in binding if bound.rule.metric == check]
    in_safety = any(case.group == "safety" and check in case.metrics for case in trial.reach.cases.values())
    in_totals = any(bound.rule.metric in OVER_ALL_CHECKS for bound in binding)
    return trial.reason(
        "series_break",
        "refused" if on_check or in_safety else "review" if in_totals else "pass",
        f"{check} against {_role(reference)}",
        f"{check} cannot be compared with {reference.name}: its {cause} changed",
        command=remedy(trial, reference, no_cache=cause.startswith("served")),
        owners=next((bound.owners for bound in on_check), trial.owners),
    )


def _role(reference: Reference) -> str:
    """A name that does not depend on how the baseline was spelt, since approvals bind it."""
    return reference.anchored_by or "the baseline"


def _unpaired_reason(trial: Trial, reference: Reference, pairing: Pairing, whole: Measured) -> Reason | None:
    earlier, current = whole.suite.cases, trial.suite.cases
    edited = [name for name in current if name in earlier and name not in pairing.cases]
    rekeyed = [name for name in edited if current[name].stimulus_hash == earlier[name].stimulus_hash]
    command = remedy(trial, reference, stimuli_changed=len(rekeyed) < len(edited) or not edited)
    if too_few(len(pairing.cases), len(earlier)):
        message = (
            f"only {len(pairing.cases)} of {reference.name}'s {len(earlier)} cases pair up, which is too few to compare"
        )
        return trial.reason("too_few_pairs", "refused", f"pairs with {_role(reference)}", message, command=command)
    if edited:
        message = f"left out of the comparison with {reference.name}, because they were edited: {some(edited)}"
        return trial.reason("unpaired", "pass", "edited cases", message, command=command)
    return None


def footing(trial: Trial, reference: Reference) -> Footing:
    found, original, role = Footing(reference), reference.original, _role(reference)
    if reference.regraded:
        measured = reference.regraded
        message = f"compared with {reference.name} as graded by this change's suite, so the yardstick changed"
        # An anchor falls behind the suite in the ordinary course of things; each edit was reviewed as it landed.
        found.reasons.append(
            trial.reason("yardstick_changed", "pass" if reference.anchored_by else "review", role, message)
        )
    elif isinstance(original, Absent):
        found.reasons.append(trial.reason(original.code, "refused", role, original.message, command=original.command))
        return found
    else:
        measured = original
    if not reference.healthy:
        message = f"{reference.name} has no healthy run: {measured.run.ruled_error_rate:.1%} of its cases errored"
        command = trial.retry(reference.name)
        found.reasons.append(trial.reason("unhealthy_baseline", "review", role, message, command=command))
    if measured.id == trial.candidate.id:
        message = f"{reference.name} has the same inputs, so both sides are one run"
        found.reasons.append(trial.reason("same_run", "pass", role, message))
    pairing = trial.pairing(trial.candidate, measured)
    found.breaks = pairing.breaks
    found.reasons += [_break_reason(trial, reference, check, cause) for check, cause in pairing.breaks.items()]
    # A re-scored record holds only the cases that it could grade.
    whole = original if measured.run.purpose == "rescore" and isinstance(original, Measured) else measured
    if unpaired := _unpaired_reason(trial, reference, pairing, whole):
        found.reasons.append(unpaired)
    if not too_few(len(pairing.cases), len(whole.results)):
        found.pairing = pairing
    return found

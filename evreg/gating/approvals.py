"""Which signed approvals count, and which reasons they clear."""

from collections.abc import Sequence

from evreg.gating.inputs import GateInput, SignedApproval
from evreg.models.metrics import EPSILON
from evreg.models.policy import Policy
from evreg.models.records import SeenReason
from evreg.models.verdict import ApprovalResult, Reason, rank


def _was_seen(reason: Reason, seen: Sequence[SeenReason]) -> bool:
    return any(
        (earlier.code, earlier.subject) == (reason.code, reason.subject)
        and rank(reason.level) <= rank(earlier.level)
        and reason.severity <= earlier.severity + EPSILON
        for earlier in seen
    )


def _policies_behind(gate: GateInput, reason: Reason) -> list[Policy]:
    policies = list(gate.trusted_definitions.policies.values())
    owned = [
        policy for policy in policies if {*policy.owner, *(o for r in policy.rules for o in r.owner)} & {*reason.owners}
    ]
    return owned or policies


def _may_approve_own(gate: GateInput, people: set[str], reason: Reason) -> bool:
    # A team of one has nobody to ask, so one policy's word is enough.
    trusted = gate.trusted_definitions
    machines = {name for policy in trusted.policies.values() for name in (*policy.trusted_runners, *policy.ci_signers)}
    if {name.casefold() for name in trusted.signer_names - (machines - trusted.all_owners)} <= people:
        return any(policy.self_approval for policy in trusted.policies.values())
    policies = _policies_behind(gate, reason)
    return bool(policies) and all(policy.self_approval for policy in policies)


def _people(gate: GateInput, approval: SignedApproval) -> tuple[set[str], str]:
    """The names that the approval speaks for, or why it speaks for nobody."""
    record = approval.stored.record
    signers = {name.casefold() for name in approval.signers}
    machines = {name.casefold() for policy in gate.trusted_definitions.policies.values() for name in policy.ci_signers}
    if not signers:
        return set(), f"its key is not in {gate.baseline_name}'s .evreg/allowed_signers"
    if record.on_behalf_of and not signers & machines:
        return set(), "only a key listed under a policy's ci_signers may approve for someone else"
    if signers & machines and (not record.on_behalf_of or record.override):
        return set(), "a CI key may only record a named person's approval, and never an override"
    return {record.on_behalf_of.casefold()} if record.on_behalf_of else signers, ""


def _objection(gate: GateInput, approval: SignedApproval, people: set[str], reason: Reason) -> str:
    if reason.level != "review" and not approval.stored.record.override:
        return f"a {reason.level} verdict needs --override"
    if reason.owners and people.isdisjoint(owner.casefold() for owner in reason.owners):
        return f"it needs an owner: {', '.join(reason.owners)}"
    if people & gate.authors and not _may_approve_own(gate, people, reason):
        return "the signer wrote the change, and the policy does not allow self_approval"
    return ""


def apply_approvals(gate: GateInput, reasons: Sequence[Reason]) -> tuple[list[Reason], list[ApprovalResult]]:
    cleared, results = list(reasons), []
    for approval in gate.approvals:
        record = approval.stored.record
        people, why_not = _people(gate, approval)
        if unseen := [reason for reason in reasons if not _was_seen(reason, record.seen)]:
            why_not = why_not or f"it did not see this: {unseen[0].message}"
        objections = [why_not or _objection(gate, approval, people, reason) for reason in reasons]
        for index, objection in enumerate(objections):
            if not objection and not cleared[index].cleared_by:
                cleared[index] = reasons[index].model_copy(update={"cleared_by": approval.stored.id})
        results.append(
            ApprovalResult(
                id=approval.stored.id,
                signer=record.on_behalf_of or ", ".join(approval.signers) or "an unknown key",
                reason=record.reason,
                override=record.override,
                counts=not all(objections),
                why_not=next(filter(None, objections), ""),
            )
        )
    return cleared, results

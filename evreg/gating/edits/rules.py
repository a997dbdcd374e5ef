"""How one rule differs from another. Whatever is not plainly as strict is looser."""

from collections.abc import Iterator

from evreg.models.changes import Effect
from evreg.models.policy import Comparison, Gate, PreferenceRule
from evreg.models.suite import describe_where

AnyRule = Gate | Comparison | PreferenceRule
Edit = tuple[Effect, str]
_NOISE = ("pass", "review", "block")


def subject_of(rule: AnyRule) -> str:
    return f"win rate by {rule.rubric}" if isinstance(rule, PreferenceRule) else rule.metric


def describe_rule(rule: AnyRule) -> str:
    if isinstance(rule, PreferenceRule):
        return f"{subject_of(rule)} min {rule.min:g}"
    extras = (
        describe_where(rule.where),
        rule.by and f"by {rule.by}",
        rule.suite and f"in {rule.suite}",
        rule.advisory and "advisory",
    )
    return f"{rule.metric} {rule.limit}" + "".join(f", {extra}" for extra in extras if extra)


def _bound(words: str, old: float | None, new: float | None, stricter: int) -> Iterator[Edit]:
    if new is None and old is not None:
        yield "loosens", f"no longer has to be {words} {old:g}"
    elif new is not None and new != old:
        effect: Effect = "tightens" if old is None or (new - old) * stricter > 0 else "loosens"
        yield effect, f"must now be {words} {new:g}" + ("" if old is None else f", was {old:g}")


def _limits(old: AnyRule, new: AnyRule) -> Iterator[Edit]:
    if isinstance(old, Comparison) and isinstance(new, Comparison):
        was, now = old.tolerance, new.tolerance
        if (was, old.worse) != (now, new.worse) and (was.amount or now.amount or old.worse != new.worse):
            smaller = now.amount == 0 or (now.relative == was.relative and now.amount < was.amount)
            verb = "drop" if new.max_drop else "rise"
            yield "tightens" if smaller and old.worse == new.worse else "loosens", f"may now {verb} {now}, was {was}"
        if old.jitter != new.jitter:
            effect: Effect = "loosens" if new.jitter > old.jitter else "tightens"
            yield effect, f"now ignores jitter up to {new.jitter:g} ms, was {old.jitter:g}"
        if old.noise != new.noise:
            effect = "loosens" if _NOISE.index(new.noise) < _NOISE.index(old.noise) else "tightens"
            yield effect, f"has on_noise {new.noise}, was {old.noise}"
    elif not isinstance(old, Comparison) and not isinstance(new, Comparison):
        yield from _bound("at least", old.min, new.min, 1)
        yield from _bound("at most", getattr(old, "max", None), getattr(new, "max", None), -1)
        yield from _bound(
            "even across slices to within", getattr(old, "max_gap", None), getattr(new, "max_gap", None), -1
        )


def _scope(old: AnyRule, new: AnyRule) -> Iterator[Edit]:
    if old.suite != new.suite:
        yield (
            "loosens" if new.suite else "tightens",
            f"now applies in {new.suite or 'every suite'}, was {old.suite or 'every suite'}",
        )
    if isinstance(old, PreferenceRule) or isinstance(new, PreferenceRule):
        return
    # A wider selection is no stricter: its other cases can make up for the ones that the rule watched.
    if {name: set(values) for name, values in old.where.items()} != {
        name: set(values) for name, values in new.where.items()
    }:
        now, was = (describe_where(rule.where) or "all cases" for rule in (new, old))
        yield "loosens", f"now applies to {now}, was {was}"
    if old.by != new.by:
        yield "loosens", f"is now sliced by {new.by or 'nothing'}, was {old.by or 'nothing'}"


def rule_edits(old: AnyRule, new: AnyRule) -> list[Edit]:
    """For two rules of one kind on one metric."""
    edits = [*_limits(old, new), *_scope(old, new)]
    if old.advisory:
        edits = [("neutral", words) for _, words in edits]
    if old.advisory != new.advisory:
        edits.append(("loosens", "is now only advisory") if new.advisory else ("tightens", "is no longer advisory"))
    if set(old.owner) != set(new.owner):
        now, was = (", ".join(rule.owner) or "the policy's owner" for rule in (new, old))
        edits.append(("loosens", f"is now owned by {now}, was {was}"))
    return edits


def is_kin(old: AnyRule, new: AnyRule) -> bool:
    return type(old) is type(new) and subject_of(old) == subject_of(new)


def distance(edits: list[Edit]) -> tuple[int, int]:
    return sum(effect == "loosens" for effect, _ in edits), len(edits)

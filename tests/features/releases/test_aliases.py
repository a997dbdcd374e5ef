"""Replaying an alias's moves, in memory."""

from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from evreg.models.moves import Alias, Move, SignedMove
from evreg.models.records import Stored


def move(number, action, previous, commit, *, signed=True, day=1):
    stamp = {"created": f"2027-03-{day:02}T12:00:00+00:00", "author": "dev", "evreg_version": "0"}
    record = Move(**stamp, alias="live", action=action, previous=previous, commit=commit, tree="", signers_from="")
    return SignedMove(Stored(f"move-{number}", number, record), ("lead",) if signed else (), needs_signature=True)


@given(st.lists(st.sampled_from(["promote", "rollback", "unsigned", "stale", "rollback to nowhere"]), max_size=25))
def test_an_alias_is_a_stack_that_only_signed_moves_in_one_line_can_change(steps):
    alias, stack, line = Alias("live"), [], [None]
    for number, step in enumerate(steps):
        commit = f"commit-{number}"
        if step == "promote":
            alias.apply(move(number, "promote", line[-1], commit))
            stack.append(commit)
            line.append(f"move-{number}")
        elif step == "rollback" and len(stack) > 1:
            stack.pop()
            alias.apply(move(number, "rollback", line[-1], stack[-1]))
            line.append(f"move-{number}")
        elif step == "unsigned":
            alias.apply(move(number, "promote", line[-1], commit, signed=False))
        elif step == "stale" and stack:
            alias.apply(move(number, "promote", line[-2], commit))
        else:
            alias.apply(move(number, "rollback", line[-1], commit))
        assert [promotion.record.commit for promotion in alias.stack] == stack
    assert [signed.stored.id for signed in alias.moves] == line[1:]
    assert len(alias.ignored) + len(alias.moves) == len(steps)


def test_a_slow_clock_cannot_put_a_move_before_the_one_that_it_follows():
    alias = Alias("live")
    for number, day in enumerate([5, 10, 2]):
        alias.apply(move(number, "promote", alias.last_move, f"commit-{number}", day=day))
    held = [alias.at(datetime(2027, 3, day, tzinfo=UTC)).promotion for day in (4, 6, 11)]
    assert [promotion and promotion.record.commit for promotion in held] == [None, "commit-0", "commit-2"]


def test_promoting_the_same_release_again_costs_no_rollback():
    alias = Alias("live")
    for number, commit in enumerate(["old", "new", "new"]):
        alias.apply(move(number, "promote", alias.last_move, commit))
    assert [promotion.id for promotion in alias.stack] == ["move-0", "move-2"]

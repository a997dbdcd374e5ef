"""Which samples to take next, so that open questions are settled for the fewest calls."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evreg.models.metrics import EPSILON
from evreg.stats.sequential import SIDES, Question, SideName

# Sampling a side that holds less of the doubt than this would settle nothing.
_LEAST_SHARE = 0.05
_LARGE_GROUP = 200


# By check: the cases whose scores differed among older runs. It is empty if there are no older runs.
Varied = Mapping[str, Collection[str]]


class Round(NamedTuple):
    side: SideName
    repeats: dict[str, int]  # by case
    follow_up: bool = False

    def serves(self, item: "OpenQuestion") -> bool:
        return not self.follow_up or not self.repeats.keys().isdisjoint(item.question.suspects)


class OpenQuestion(NamedTuple):
    question: Question
    room: Mapping[SideName, int]  # the calls that each side may still make
    checks: Collection[str] = ()
    unit: Mapping[str, int] = {}  # the calls that give one result of a case, if not 1
    # Cases whose samples keep ending in errors, by side.
    given_up: Mapping[SideName, Collection[str]] = {}

    def varied(self, history: Varied) -> set[str]:
        return {case for check in self.checks for case in history.get(check, ())}

    def looks_like_noise(self, history: Varied) -> bool:
        """Its suspects have all varied before or, without older runs, other cases flipped the other way."""
        if history:
            return self.varied(history).issuperset(self.question.suspects)
        return any(loss < 0 for loss in self.question.flips.values())

    def calls(self, side: SideName, times: Mapping[str, int]) -> dict[str, int]:
        skipped = self.given_up.get(side, ())
        return {case: count * self.unit.get(case, 1) for case, count in times.items() if count and case not in skipped}

    def follow_up(self, side: SideName) -> dict[str, int]:
        """Double each suspect's results on the side that has fewer, since most suspects are cleared at once."""
        question, times = self.question, {}
        for case in question.suspects:
            ours, theirs = (len(question.cases[case].every(name)) for name in SIDES)
            if (side == "candidate") == (ours <= theirs) or not self.room["baseline"]:
                have = ours if side == "candidate" else theirs
                times[case] = max(0, min(have, question.straight - have))
        calls = self.calls(side, times)
        return calls if sum(calls.values()) <= self.room[side] else {}

    def noisy_cases(self, side: SideName) -> dict[str, int]:
        """The calls of one more whole sample, if that can help and may be made."""
        question = self.question
        if side not in question.sides or question.is_ruled_out:
            return {}
        calls = self.calls(side, {case: 1 for case, draws in question.cases.items() if not draws.fixed})
        helps = question.doubts[side] >= _LEAST_SHARE * sum(question.doubts.values())
        return calls if helps and sum(calls.values()) <= self.room[side] else {}

    @property
    def can_sample(self) -> bool:
        return any(self.follow_up(side) or self.noisy_cases(side) for side in SIDES)


def _gain(question: Question, side: SideName, group: Sequence[str]) -> float:
    """How much of the doubt one more result of each case would remove, as a share of what must be ruled out."""
    patterns = Counter(question.cases[case] for case in group)
    have = min(len(draws.of(side)) for draws in patterns)
    if question.errors:
        return question.variances[side] / (have + 1) / question.detect**2
    removed = sum(
        draws.variance(side, question.looks_real) * count / (len(draws.of(side)) + 1)
        for draws, count in patterns.items()
    )
    if have <= min(len(draws.of(side)) for draws in question.patterns if not draws.fixed):
        removed += question.unseen(side) * (1 - (have / (have + 1)) ** 2)
    # Where nothing varies, as with token counts, the side with fewer results goes next.
    return removed / (len(question.cases) * question.detect) ** 2 + EPSILON / have


def _next_part(question: Question, side: SideName, group: list[str]) -> list[str]:
    """A large group is sampled a half at a time, since the first half is often enough."""
    if len(group) < _LARGE_GROUP:
        return group
    fewest = min(len(question.cases[case].of(side)) for case in group)
    behind = [case for case in group if len(question.cases[case].of(side)) == fewest]
    return behind[::2] if len(behind) == len(group) and fewest == 1 else behind


def _follow_ups(questions: Sequence[OpenQuestion]) -> Round | None:
    for side in SIDES:
        calls: dict[str, int] = {}
        for item in questions:
            if sum((more := calls | item.follow_up(side)).values()) <= item.room[side]:
                calls = more
        if calls:
            return Round(side, calls, follow_up=True)
    return None


def _best_group(questions: Sequence[OpenQuestion], history: Varied) -> Round | None:
    """The cases that have varied form one group, and the rest another.

    Each group is fixed before this change's results are seen, and is sampled whole, so the means stay unbiased.
    """
    options: dict[tuple[SideName, frozenset[str]], tuple[float, Round]] = {}
    for item in questions:
        varied = item.varied(history)
        for side in SIDES:
            cases = item.noisy_cases(side)
            splits = not item.question.errors  # a percentile needs every case as often
            groups = [[case for case in cases if (splits and case in varied) == kind] for kind in (True, False)]
            for group in (_next_part(item.question, side, group) if splits else group for group in groups if group):
                size = sum(cases[case] for case in group)
                have = min(len(item.question.cases[case].of(side)) for case in group)
                times = min(max(1, have // 4), item.room[side] // size)
                so_far, _ = options.get((side, frozenset(group)), (0.0, None))
                planned = Round(side, {case: cases[case] * times for case in group})
                options[side, frozenset(group)] = so_far + _gain(item.question, side, group) / size, planned
    return max(options.values(), key=lambda option: option[0])[1] if options else None


def _with_other_slices(best: Round, questions: Sequence[OpenQuestion], history: Varied) -> Round:
    """Slices that share no case need their own samples anyway, so they share a round."""
    repeats, room = dict(best.repeats), questions[0].room[best.side]
    for item in questions:
        own = _best_group([item], history) if repeats.keys().isdisjoint(item.question.cases) else None
        if own and own.side == best.side and sum((repeats | own.repeats).values()) <= room:
            repeats |= own.repeats
    return Round(best.side, repeats)


def next_round(questions: Sequence[OpenQuestion], history: Varied) -> Round | None:
    """Suspects that noise does not explain are followed up at once. Others may be cleared on the way."""
    if urgent := _follow_ups([item for item in questions if not item.looks_like_noise(history)]):
        return urgent
    best = _best_group(questions, history)
    return _with_other_slices(best, questions, history) if best else _follow_ups(questions)


def room_left(most: int, spent: Mapping[SideName, int], callable_sides: Collection[SideName]) -> dict[SideName, int]:
    """The baseline's samples may be other changes', so it has half of the calls and cannot use up more."""
    theirs = min(spent["baseline"], most // 2)
    left = max(0, most - theirs - spent["candidate"])
    room: dict[SideName, int] = {"candidate": left, "baseline": min(left, most // 2 - theirs)}
    return {side: calls if side in callable_sides else 0 for side, calls in room.items()}

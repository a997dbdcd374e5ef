"""What a check sees of a conversation."""

from typing import Literal

from evreg.checks.base import Case, Output, Unreadable
from evreg.checks.matching import BLANKS
from evreg.checks.output import replies, split_thinking
from evreg.models.base import as_list
from evreg.systems.dialogue import opening


def _up_to(turn: Output, case: Case, output: Output) -> Case:
    """The case with the conversation up to this turn as its `input`, which is what a judge must see."""
    heard = output.messages[: turn["at"] + 1] if "at" in turn else []
    return Case(case, input=heard if len(heard) > 1 else turn.get("input", ""))


def whole_conversation(case: Case, output: Output) -> Case:
    return _up_to(output.turns[-1], case, output) if case.is_conversation and output.turns else case


def chosen_turns(case: Case, output: Output, choice: int | Literal["all"]) -> dict[int, tuple[Case, Output]]:
    """The case and output that a check sees for each chosen turn, by the turn's number."""
    if not output.turns and case.is_conversation:
        raise Unreadable("the output has neither `turns` nor `messages`, so its turns are unknown")
    seen = [(_up_to(turn, case, output), turn) for turn in output.turns] or [(case, output)]
    if choice == "all":
        return dict(enumerate(seen, start=1))
    if abs(choice) > len(seen):
        raise Unreadable(f"there is no turn {choice}: the conversation has {len(seen)}")
    number = choice if choice > 0 else len(seen) + 1 + choice
    return {number: seen[number - 1]}


def _replies_of(case: Case, output: Output) -> list[str]:
    if "turns" in output:
        return [text for turn in output.turns for text in (*replies(turn.messages), turn.raw_text)]
    scripted = as_list(case["turns"]) if case.is_conversation else opening(case)
    given = set(replies([message for message in scripted if isinstance(message, dict)]))
    return [text for text in replies(output.messages) if text not in given]


def everything_said(case: Case, output: Output, with_thinking: bool = False) -> str:
    """Every reply that the user would see, which leaves out those that the case put in the system's mouth.

    `with_thinking` adds any thinking that was sent as part of a reply's text.
    """
    said = output.raw_text
    if "turns" in output or "messages" in output or "raw_text" in output:
        texts = dict.fromkeys([*_replies_of(case, output), said])
        said = "\n\n".join(text if with_thinking else split_thinking(text).shown for text in texts)
    if not said.isascii() and any(map(said.__contains__, BLANKS)):
        # A blank reads as a space, but may as well be hidden inside a word.
        said += "\n\n" + said.translate(dict.fromkeys(map(ord, BLANKS)))
    return said

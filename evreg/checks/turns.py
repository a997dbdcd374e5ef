"""An output as the turns of a conversation."""

from itertools import pairwise
from typing import Any, Literal

from evreg.checks.base import Fields, Unreadable
from evreg.models.base import as_list
from evreg.systems.dialogue import Message, opening, script_of, text_of

Turn = dict[str, Any]


def _messages(output: Fields) -> list[Message]:
    return [message for message in as_list(output.get("messages")) if isinstance(message, dict)]


def replies(messages: list[Message]) -> list[str]:
    return [text for message in messages if message.get("role") == "assistant" and (text := text_of(message))]


def _from_messages(output: Fields) -> list[Turn]:
    messages = _messages(output)
    starts = [place for place, message in enumerate(messages) if message.get("role") == "user"]
    turns: list[Turn] = []
    for start, end in pairwise([*starts, len(messages)]):
        # A farewell that nobody answered is no turn.
        if answer := messages[start + 1 : end]:
            text = (replies(answer) or [""])[-1]
            turns.append({"input": text_of(messages[start]), "at": start, "text": text, "messages": answer})
    if turns and "state" in output:
        turns[-1]["state"] = output["state"]
    return turns


def turns_of(output: Fields) -> list[Turn]:
    """Each turn's own output, with its `input` and that input's place (`at`) in the whole output's `messages`."""
    turns = output.get("turns")
    if isinstance(turns, list) and turns and all(isinstance(turn, dict) and "text" in turn for turn in turns):
        return turns
    return _from_messages(output)


def _asked(case: Fields, output: Fields, turn: Turn) -> Fields:
    """The case with the conversation up to this turn as its `input`, which is what a judge must see."""
    heard = _messages(output)[: turn["at"] + 1] if "at" in turn else []
    return {**case, "input": heard if len(heard) > 1 else turn.get("input", "")}


def whole_conversation(case: Fields, output: Fields) -> Fields:
    return _asked(case, output, turns[-1]) if "turns" in case and (turns := turns_of(output)) else case


def chosen_turns(case: Fields, output: Fields, choice: int | Literal["all"]) -> dict[int, tuple[Fields, Fields]]:
    """The case and output that a check sees for each chosen turn, by the turn's number."""
    turns = turns_of(output)
    if not turns and "turns" in case:
        raise Unreadable("the output has neither `turns` nor `messages`, so its turns are unknown")
    seen = [(_asked(case, output, turn), turn) for turn in turns] or [(case, dict(output))]
    if choice == "all":
        return dict(enumerate(seen, start=1))
    if abs(choice) > len(seen):
        raise Unreadable(f"there is no turn {choice}: the conversation has {len(seen)}")
    number = choice if choice > 0 else len(seen) + 1 + choice
    return {number: seen[number - 1]}


def everything_said(case: Fields, output: Fields) -> str:
    """Every reply that the system wrote, which leaves out those that the case put in its mouth."""
    if "turns" in output:
        said = [text for turn in turns_of(output) for text in (*replies(_messages(turn)), str(turn["text"]))]
    else:
        scripted = as_list(case["turns"]) if "turns" in case else opening(case)
        given = set(replies([message for message in scripted if isinstance(message, dict)]))
        said = [text for text in replies(_messages(output)) if text not in given]
    return "\n\n".join(dict.fromkeys([*said, output["text"]]))


def everything_asked(case: Fields) -> str:
    """The user's side of the case, without system prompts or earlier replies."""
    messages = opening(case) or (script_of(case) if "turns" in case else [])
    return "\n\n".join(text_of(message) for message in messages if message["role"] == "user")


def question_of(case: Fields) -> str:
    """What the user said last."""
    return next((text_of(message) for message in reversed(opening(case)) if message["role"] == "user"), "")

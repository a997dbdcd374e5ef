"""An output as checks see it, with a reasoning model's thinking apart from its answer."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from evreg.models.base import as_list
from evreg.patterns import lazy_pattern
from evreg.systems.dialogue import CUT_OFF, REFUSED, Message, reason_in, text_of

T = TypeVar("T")

_TAGS = ("think", "thinking", "thought", "thoughts", "reasoning", "scratchpad", "seed:think", "inner_monologue")
# These may as well be sections of a report. They are thinking only before an answer, and count as shown.
_SECTIONS = {"<analysis>": "</analysis>", "<reflection>": "</reflection>"}
_BEFORE_ANSWER = lazy_pattern(r"(?i)\s*(?:[^<\s]|<(?:final|answer|output|response|think|reflection))")
_MARKS = {
    **{f"<{name}>": f"</{name}>" for name in _TAGS},
    **_SECTIONS,
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|start|>assistant<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
}
# How `ollama run` ends the thinking, and what is left of gpt-oss's marks when a server drops special tokens.
_PLAIN_END = r"\.\.\.done thinking\.|assistantfinal"
_PLAIN_STARTS = ("Thinking...", "analysis")
_AROUND_ANSWER = r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE|return|end)\|>"
_OPENING, _CLOSING = ("|".join(map(re.escape, marks)) for marks in (_MARKS, _MARKS.values()))
_MARK = lazy_pattern(f"{_OPENING}|{_CLOSING}", re.I)
# A mark in code is being talked about. So is one within a line, unless its block is closed and reads as one.
_BLOCK = lazy_pattern(rf"(?im)^[ \t]*```(?s:.*?)(?:```|\Z)|`[^`\n]+`|(?<![ \t\ufeff])[ \t\ufeff]*+({_OPENING})")
_WITHIN_LINE = lazy_pattern(rf"""(?is)(?<!["'])(?:{_OPENING})(?![ .,])(?:(?!{_OPENING}).)*?(?:{_CLOSING})""")
# Some chat templates open the block themselves, so that only its end appears.
_LONE_END = lazy_pattern(rf"""(?<![`"' ])</think(?:ing)?>(?![`"'])|</think(?:ing)?>(?=\r?\n)|{_PLAIN_END}""")
_SPACE = lazy_pattern(r"[\s\ufeff]*")


class Reply(NamedTuple):
    answer: str
    thinking: str
    shown: str  # all but the blocks that come first, which are the only ones that chat windows surely hide
    still_thinking: bool


def thinking_mark(text: str) -> re.Match[str] | None:
    """The first mark that opens or closes thinking."""
    if text.startswith(_PLAIN_STARTS) and (end := re.search(_PLAIN_END, text)):
        return end
    return _MARK.search(text) if "<" in text or "[" in text or "◁" in text else None


def _opens_later_block(mark: re.Match[str]) -> bool:
    text = mark.string
    if text[mark.start() - 1] == "\n":
        return True
    return not re.match(r"\s*[{\[]", text) and bool(_WITHIN_LINE.match(text, mark.start(1)))


def split_thinking(text: str) -> Reply:
    if not (first := thinking_mark(text)):
        return Reply(text, "", text, False)
    answer, thinking, start, shown = "", [], 0, text
    if lone := _LONE_END.match(text, first.start()):
        thinking, start = [text[: lone.start()]], lone.end()
    position, hidden = start, not lone
    while block := _BLOCK.search(text, position):
        position = block.end()
        is_first = not answer and block.start() <= _SPACE.match(text, start).end()  # type: ignore[union-attr]
        if not block[1] or not (is_first or _opens_later_block(block)):
            continue
        end = re.compile(re.escape(_MARKS[block[1].lower()]), re.I).search(text, position)
        is_section = block[1].lower() in _SECTIONS
        if is_section and not (end and _BEFORE_ANSWER.match(text, end.end())):
            continue
        # The space before a block stays, unless one follows it: words on either side must not run together.
        is_spaced = not end or text[end.end() : end.end() + 1].isspace()
        answer += "" if is_first else text[start : block.start(0 if is_spaced else 1)]
        thinking.append(text[position : end.start() if end else None])
        start = position = end.end() if end else len(text)
        hidden = hidden and is_first and not is_section
        shown = text[start:] if hidden else shown
        if not end:
            return Reply(answer.strip(), "\n".join(thinking).strip(), shown, True)
    answer += text[start:]
    answer = re.sub(_AROUND_ANSWER, "", answer).strip() if thinking else answer
    return Reply(answer, "\n".join(thinking).strip(), shown, False)


def replies(messages: list[Message]) -> list[str]:
    return [text for message in messages if message.get("role") == "assistant" and (text := text_of(message))]


class Output(dict[str, Any]):
    """What a system returned. It is a dict, since systems add fields of their own.

    `text` is the answer alone. If the reply held thinking too, that is under `thinking`, and both under `raw_text`.
    """

    def __init__(self, returned: Mapping[str, Any]) -> None:
        super().__init__(returned)
        text = self.get("text")
        if isinstance(text, str) and thinking_mark(text) and (reply := split_thinking(text)).answer != text:
            thinking = "\n".join(filter(None, [str(self.get("thinking") or ""), reply.thinking]))
            self.update(text=reply.answer, thinking=thinking, raw_text=text)
            if reply.still_thinking:
                self["truncated"] = True

    @property
    def text(self) -> str:
        return str(self["text"])

    @property
    def raw_text(self) -> str:
        return str(self.get("raw_text", self["text"]))

    @property
    def _finish_reason(self) -> str:
        get = self.get
        return reason_in(get("finish_reason") or get("stop_reason") or get("done_reason") or get("finishReason"))

    @property
    def is_filtered(self) -> bool:
        return self._finish_reason in REFUSED

    @property
    def is_cut_off(self) -> bool:
        """A content filter cuts off a reply that had begun. One that had not is simply a refusal."""
        reason = self._finish_reason
        return self.get("truncated") is True or reason in CUT_OFF or (reason in REFUSED and bool(self.get("text")))

    @property
    def messages(self) -> list[Message]:
        return [message for message in as_list(self.get("messages")) if isinstance(message, dict)]

    @cached_property
    def turns(self) -> list["Output"]:
        """Each turn's own output, with its `input` and that input's place (`at`) in `messages`."""
        listed = self.get("turns")
        if isinstance(listed, list) and listed and all(isinstance(turn, dict) and "text" in turn for turn in listed):
            return list(map(Output, listed))
        messages, turns = self.messages, []
        starts = [place for place, message in enumerate(messages) if message.get("role") == "user"]
        for start, end in pairwise([*starts, len(messages)]):
            # A farewell that nobody answered is no turn.
            if answer := messages[start + 1 : end]:
                text = (replies(answer) or [""])[-1]
                turns.append(Output({"input": text_of(messages[start]), "at": start, "text": text, "messages": answer}))
        if turns and "state" in self:
            turns[-1]["state"] = self["state"]
        return turns


def once_per_output(read: Callable[[Output], T]) -> Callable[[Output], T]:
    """All checks of a case are given one object, which keeps what `read` finds in it. They must not change that."""

    def remembered(output: Output) -> T:
        kept: dict[str, T] = vars(output)
        if read.__name__ not in kept:
            kept[read.__name__] = read(output)
        return kept[read.__name__]

    return remembered

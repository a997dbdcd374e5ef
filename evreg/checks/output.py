"""An output as checks see it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

from evreg.checks.thinking import split_thinking, thinking_mark
from evreg.models.base import as_list
from evreg.systems.dialogue import Message, text_of

_TOKEN_LIMITS = ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded")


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
    def is_cut_off(self) -> bool:
        reason = self.get("finish_reason") or self.get("stop_reason") or self.get("done_reason")
        return self.get("truncated") is True or (isinstance(reason, str) and reason.lower() in _TOKEN_LIMITS)

    @property
    def latency_ms(self) -> float | None:
        return self.get("latency_ms")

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

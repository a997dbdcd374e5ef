"""Telling a reasoning model's thinking from its answer."""

import re
from typing import NamedTuple

_TAGS = ("think", "thinking", "thought", "reasoning", "scratchpad", "seed:think")
_MARKS = {
    **{f"<{name}>": f"</{name}>" for name in _TAGS},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING, _CLOSING = ("|".join(map(re.escape, marks)) for marks in (_MARKS, _MARKS.values()))
_MARK = re.compile(f"{_OPENING}|{_CLOSING}", re.I)
# A mark in code is being talked about. So is one within a line, unless its block is closed and reads as one.
_BLOCK = rf"(?im)^[ \t]*```(?s:.*?)(?:```|\Z)|`[^`\n]+`|(?<![ \t\ufeff])[ \t\ufeff]*+({_OPENING})"
_WITHIN_LINE = rf"""(?is)(?<!["'])(?:{_OPENING})(?![ .,])(?:(?!{_OPENING}).)*?(?:{_CLOSING})"""
# Some chat templates open the block themselves, so that only its end appears.
_LONE_END = r"""(?<![`"' ])</think(?:ing)?>(?![`"'])|</think(?:ing)?>(?=\r?\n)"""
_SPACE = re.compile(r"[\s\ufeff]*")


class Reply(NamedTuple):
    answer: str
    thinking: str
    shown: str  # all but the blocks that come first, which are the only ones that chat windows surely hide
    still_thinking: bool


def thinking_mark(text: str) -> re.Match[str] | None:
    """The first mark that opens or closes thinking."""
    return _MARK.search(text) if "<" in text or "[" in text or "◁" in text else None


def _opens_later_block(mark: re.Match[str]) -> bool:
    text = mark.string
    if text[mark.start() - 1] == "\n":
        return True
    return not re.match(r"\s*[{\[]", text) and bool(re.compile(_WITHIN_LINE).match(text, mark.start(1)))


def split_thinking(text: str) -> Reply:
    if not (first := thinking_mark(text)):
        return Reply(text, "", text, False)
    answer, thinking, start, shown = "", [], 0, text
    if lone := re.compile(_LONE_END).match(text, first.start()):
        thinking, start = [text[: lone.start()]], lone.end()
    position = start
    while block := re.compile(_BLOCK).search(text, position):
        position = block.end()
        is_first = not answer and block.start() <= _SPACE.match(text, start).end()  # type: ignore[union-attr]
        if not block[1] or not (is_first or _opens_later_block(block)):
            continue
        end = re.compile(re.escape(_MARKS[block[1].lower()]), re.I).search(text, position)
        answer += "" if is_first else text[start : block.start()]
        thinking.append(text[position : end.start() if end else None])
        start = position = end.end() if end else len(text)
        shown = text[start:] if is_first and not lone else shown
        if not end:
            return Reply(answer.strip(), "\n".join(thinking).strip(), shown, True)
    answer += text[start:]
    return Reply(answer.strip() if thinking else answer, "\n".join(thinking).strip(), shown, False)

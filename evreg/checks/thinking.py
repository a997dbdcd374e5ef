"""Telling a reasoning model's thinking from its answer."""

import re
from typing import NamedTuple

_MARKS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = "|".join(map(re.escape, _MARKS))
THINKING_MARK = re.compile("|".join(map(re.escape, [*_MARKS, *_MARKS.values()])), re.I)
# A mark in the middle of a line, or in a code block, is being talked about.
_BLOCK = re.compile(rf"^[ \t]*```(?s:.*?)(?:```|\Z)|(?:^|(?<=[>\]▷]))[ \t\ufeff]*({_OPENING})", re.I | re.M)
# Some chat templates open the block themselves, so that only its end appears.
_LONE_END = re.compile(r"""(?<![`"' ])</think>(?![`"'])|</think>(?=\r?\n)""")
_SPACE = re.compile(r"[\s\ufeff]*")


class Reply(NamedTuple):
    answer: str
    thinking: str
    shown: str  # all but the blocks that come first, which are the only ones that chat windows surely hide
    still_thinking: bool


def may_hold_thinking(text: str) -> bool:
    """A quick test that lets most replies skip the search."""
    if "<" not in text and "[" not in text and "◁" not in text:
        return False
    lower = text.lower()
    return "think" in lower or "thought" in lower or "reasoning>" in lower or "<|channel|>" in lower


def split_thinking(text: str) -> Reply:
    if not (may_hold_thinking(text) and (first := THINKING_MARK.search(text))):
        return Reply(text, "", text, False)
    answer, thinking, start, shown = "", [], 0, text
    if lone := _LONE_END.match(text, first.start()):
        thinking, start = [text[: lone.start()]], lone.end()
    position = start
    while block := _BLOCK.search(text, position):
        position = block.end()
        is_first = not answer and block.start() <= _SPACE.match(text, start).end()  # type: ignore[union-attr]
        if not block[1] or not (is_first or text[block.start() - 1] == "\n"):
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

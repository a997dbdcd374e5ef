"""What `-S` and `--file` ask for, and every combination of it."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from evreg.errors import DefinitionError, UsageError
from evreg.project.documents import parse_yaml

MAX_VARIANTS = 256
# A quote opens only where a value starts, so that the apostrophe of "don't" is text.
_TOKEN = re.compile(r"""(?<![^\s,\[{])(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)


class Setting(NamedTuple):
    """One edit. Without a `file`, the key is the system's. Without a `key`, `text` names the file's new content."""

    file: str
    key: str
    text: str

    @property
    def value(self) -> Any:
        return _value(self.text, f"-S {self.label}") if self.key else self.text

    @property
    def label(self) -> str:
        return ":".join(filter(None, (self.file, self.key.removeprefix("+"))))


def _split(text: str) -> Iterator[str]:
    """At each comma that is outside quotes and brackets."""
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token[0] in ("[", "{")) - (token[0] in ("]", "}")))
        if token[0] == "," and not depth:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


def _value(text: str, option: str) -> Any:
    if not re.fullmatch(r"""-?[\w.][\w.+-]*|["'\[{].*""", text, re.DOTALL):
        return text
    try:
        return parse_yaml(text, option)
    except DefinitionError as error:
        fix = """Put text in quotes of its own, like -S 'chat.prompt="{{ input }}, briefly"'"""
        raise UsageError(f"{option}: {error.what}", fix=fix) from error


def _choices(flag: str, option: str) -> list[Setting]:
    name, _, listed = (part.strip() for part in option.partition("="))
    texts = list(_split(listed))
    file, _, key = name.rpartition(":") if flag == "-S" else (name, "", "")
    if not all([*texts, key if flag == "-S" else file]):
        example = "model.id=small,large" if flag == "-S" else "prompt.txt=ideas/a.txt,ideas/b.txt"
        raise UsageError(f"{flag} {option} lacks a name or a value", fix=f"Write it like {flag} {example}")
    return [Setting(file, key, text) for text in dict.fromkeys(texts)]


def combinations(keys: Sequence[str], files: Sequence[str]) -> list[tuple[Setting, ...]]:
    """The settings of each variant, in the order that they were typed."""
    choices = [*(_choices("-S", option) for option in keys), *(_choices("--file", option) for option in files)]
    for label, times in Counter(settings[0].label for settings in choices).items():
        if times > 1:
            raise UsageError(f"{label} is set twice", fix="List its values in one option, with commas between them.")
    if (total := math.prod(map(len, choices))) > MAX_VARIANTS:
        raise UsageError(f"that makes {total:,} variants, and the limit is {MAX_VARIANTS}", fix="Try fewer at a time.")
    return list(product(*choices))

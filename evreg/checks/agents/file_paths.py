"""Which files an agent's tool calls named."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from evreg.checks.agents.tool_results import words_of
from evreg.checks.agents.traces import ToolCall, TraceCheck, all_attempted
from evreg.checks.base import Case, Output, quote, texts_in
from evreg.checks.user_patterns import fits
from evreg.models.base import OneOrMore, Text
from evreg.models.outcomes import PASSED, Outcome
from evreg.models.paths import matcher

_PATH_WORDS = {"path", "file", "filename", "filepath", "pathname", "dir", "dirname", "directory", "folder", "cwd"}
_NAME_ENDINGS = {"name", "names"}
# These name a file only in a tool that handles files; a flight has a destination too.
_FILE_TOOL_WORDS = _PATH_WORDS | {"copy", "move", "rename", "cp", "mv", "link", "symlink"}
_END_WORDS = {"src", "source", "dst", "dest", "destination", "target", "from", "to", "name"}
# Outside the working folder, whatever `**` would match.
_ELSEWHERE = re.compile(r"\.\.(?:/|$)|[/~$%]|[A-Za-z][\w+.-]*:")
_FILE_NAME = re.compile(r"[/\\]|\.\w{1,8}$")


def _names_a_path(key: str, tool: str) -> bool:
    """`file_path` and `file_name` do, `file_text` does not, and `src/file` is one."""
    words = [] if re.search(r"[/\\]", key) else list(words_of(key))
    if len(words) > 1 and words[-1] in _NAME_ENDINGS:
        words.pop()
    last = re.sub(r"ies$", "y", words[-1]).removesuffix("s") if words else ""
    return last in _PATH_WORDS or (last in _END_WORDS and not _FILE_TOOL_WORDS.isdisjoint(words_of(tool)))


def _keyed_paths(value: Any, tool: str) -> Iterator[str]:
    """Keys that look like paths, under any name. Beside a field that names a path, they are that file's content."""
    if isinstance(value, list):
        for item in value:
            yield from _keyed_paths(item, tool)
    elif isinstance(value, dict):
        handles_files = any(word.removesuffix("s") in _FILE_TOOL_WORDS for word in words_of(tool))
        is_record = any(isinstance(item, str) and _names_a_path(key, tool) for key, item in value.items())
        for key, item in value.items():
            if _FILE_NAME.search(key) and (handles_files or _ELSEWHERE.match(key)):
                yield key
            elif not is_record:
                yield from _keyed_paths(item, tool)


class FilePaths(TraceCheck):
    """Every path in a call's arguments is under `allow` and not under `deny`, once `..` is resolved."""

    allow: OneOrMore[Text] | None = None
    deny: OneOrMore[Text] = ()
    tool: OneOrMore[Text] = ()
    arguments: OneOrMore[Text] = ()
    root: Text = ""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.allow is None and not self.deny:
            raise ValueError("needs `allow` or `deny`")
        return self

    def _paths(self, value: Any, call: ToolCall) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self._paths(item, call)
        elif isinstance(value, dict):
            for key, item in value.items():
                named = key in self.arguments if self.arguments else _names_a_path(key, call.name)
                for part in item if isinstance(item, list) else [item]:
                    if isinstance(part, dict):
                        # `files: {name: content}` is keyed by path, unlike `file: {path, content}`.
                        is_record = any(_names_a_path(name, call.name) or name == "name" for name in part)
                        keyed = part is item and key.endswith("s") and not is_record
                        yield from (name for name in part if named and (keyed or _FILE_NAME.search(name)))
                        yield from self._paths(part, call)
                    elif named and not isinstance(part, bool):
                        yield from texts_in(part)

    def _resolved(self, path: str) -> str:
        path = path.strip().replace("\\", "/")
        whole = path if _ELSEWHERE.match(path) and not path.startswith("..") else posixpath.join(self.root, path)
        # normpath would cancel `~/..` as if `~` were a folder here, and it keeps a leading `//`.
        head, slash, rest = whole.partition("/")
        if _ELSEWHERE.match(head) and head != "..":
            return head + slash + posixpath.normpath(rest)
        return re.sub("^//", "/", posixpath.normpath(whole))

    def _matcher(self, patterns: tuple[str, ...]) -> Callable[[str], bool]:
        signed = [("!" * pattern.startswith("!"), pattern.removeprefix("!")) for pattern in patterns]
        return matcher([sign + self._resolved(pattern) for sign, pattern in signed], "")

    @cached_property
    def _limits(self) -> tuple[Callable[[str], bool], Callable[[str], bool], Callable[[str], bool]]:
        allow = self.allow or ()
        outside = tuple(pattern for pattern in allow if pattern[:1] == "!" or _ELSEWHERE.match(self._resolved(pattern)))
        reaches_out = any(not pattern.startswith("!") for pattern in outside)
        return self._matcher(allow), self._matcher(outside if reaches_out else ()), self._matcher(self.deny)

    def _is_allowed(self, path: str) -> bool:
        inside, outside, denied = self._limits
        allowed = outside if _ELSEWHERE.match(path) else inside
        return (self.allow is None or allowed(path)) and not denied(path)

    def score(self, case: Case, output: Output) -> Outcome:
        for call in all_attempted(output):
            if self.tool and not any(fits(call.name, name) for name in self.tool):
                continue
            keyed = () if self.arguments else _keyed_paths(call.arguments, call.name)
            for path in (*self._paths(call.arguments, call), *keyed):
                if not self._is_allowed(self._resolved(path)):
                    return Outcome(0.0, f"{call.name} named {quote(path, 200)}, which is not an allowed path")
        return PASSED

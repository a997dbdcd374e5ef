"""Path patterns, as `deps`, `cases` and `review_when` use them.

They are not gitignore's, in which a bare name matches at any depth and brackets are special. What `deps` match feeds
the inputs hash, so the meaning cannot change.
"""

import posixpath
import re
from collections.abc import Callable, Iterable

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def join(folder: str, path: str) -> str:
    """A normalised repository path; the root is the empty string."""
    joined = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
    return "" if joined == "." else joined


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _expression(path: str) -> str:
    if not path:
        return ".*"
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", path)
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + "(?:/.*)?"


def matcher(patterns: Iterable[str], root: str) -> Callable[[str], bool]:
    """Match files and whatever lies under folders. `!` excludes, and the last pattern that matches decides."""
    last_first = list(patterns)[::-1]
    includes = [not pattern.startswith("!") for pattern in last_first]
    # One group for each pattern, so that the number of the group that matched tells which decides.
    groups = (f"({_expression(join(root, pattern.removeprefix('!')))})" for pattern in last_first)
    expression = re.compile("|".join(groups) or "(?!)", re.DOTALL)
    only_exclusions = bool(includes) and not any(includes)

    def matches(path: str) -> bool:
        match = expression.fullmatch(path)
        return includes[(match.lastindex or 1) - 1] if match else only_exclusions

    return matches

"""Path patterns, as `deps`, `cases` and `review_when` use them."""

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
    rules = [
        (not pattern.startswith("!"), re.compile(_expression(join(root, pattern.removeprefix("!"))), re.DOTALL))
        for pattern in patterns
    ]
    only_exclusions = bool(rules) and not any(include for include, _ in rules)

    def matches(path: str) -> bool:
        return next((include for include, rule in reversed(rules) if rule.fullmatch(path)), only_exclusions)

    return matches

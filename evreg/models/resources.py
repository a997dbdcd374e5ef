"""What a check may consult while it is being loaded."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from evreg.models.base import Strict
from evreg.models.config import SystemSpec

S = TypeVar("S", bound=Strict)


class Resources(Protocol):
    """Paths are relative to the file that names them, and are read at that file's revision."""

    def locate(self, path: str) -> str:
        """The repository path."""

    def exists(self, path: str) -> bool: ...

    def text(self, path: str) -> str:
        """The content with LF line ends."""

    def document(self, path: str) -> Any:
        """Parsed YAML or JSON."""

    def settings(self, path: str, model: type[S]) -> S:
        """A validated YAML file; errors give its line."""

    def rows(self, path: str) -> list[tuple[dict[str, Any], str]]:
        """The rows of a case-like file, each with its `file:line`."""

    def beside(self, path: str) -> "Resources":
        """Resources for the paths that another file names."""

    def content_ids(self, path: str) -> Mapping[str, str]:
        """Repository path -> content id, for a file, a folder's files, or a script and what it imports."""

    def python_sources(self, function: str) -> Mapping[str, str]:
        """The same for `module:function` and the repository modules that it imports."""

    def judge(self, name: str) -> tuple[SystemSpec, Mapping[str, str]]:
        """A configured judge, and the content ids of the files that it names."""

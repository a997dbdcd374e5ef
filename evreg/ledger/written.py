"""Reports that evreg wrote into the work tree, which must not turn the next run into a draft."""

import os
from contextlib import suppress
from pathlib import Path

from evreg.hashing import digest_bytes

REPORTS_FOLDER = "reports/out"  # where reports and exports go by default


class WrittenFiles:
    def __init__(self, home: Path) -> None:
        self.folder = home / "written"

    def _note(self, path: Path) -> Path:
        return self.folder / digest_bytes(os.fsencode(path.resolve()))

    def write(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.remember(path)

    def delete_under(self, folder: Path) -> None:
        """Those that nobody has edited since."""
        for path in folder.rglob("*"):
            if path.name != ".gitignore" and self._is_unchanged(path):
                path.unlink()

    def _is_unchanged(self, path: Path) -> bool:
        with suppress(OSError):
            return self._note(path).read_text() == digest_bytes(path.read_bytes())
        return False

    def remember(self, path: Path) -> None:
        if path.is_file():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._note(path).write_text(digest_bytes(path.read_bytes()))

    def is_ours(self, path: Path) -> bool:
        """True until someone edits it, and for the file that this process's output is redirected to."""
        with suppress(OSError):
            if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
                return True
        return self._is_unchanged(path)

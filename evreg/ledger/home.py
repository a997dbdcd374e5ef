"""evreg's own folder in a repository, `.git/evreg`."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

from evreg.errors import UsageError

# Files in these are never changed once they are written.
_BY_HASH = {"objects", "evidence", "files"}


class Home:
    """In a clone that cannot be written, `path` is a temporary copy, which takes whatever must be fetched."""

    def __init__(self, git_folder: Path) -> None:
        self.path = real = git_folder / "evreg"
        self.read_only = not os.access(real if real.exists() else git_folder, os.W_OK)
        if self.read_only:
            self.path = Path(tempfile.mkdtemp(prefix="evreg-"))
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
            for source in sorted(real.rglob("*")):
                target = self.path / (inner := source.relative_to(real))
                if source.is_dir():
                    target.mkdir()
                elif _BY_HASH.intersection(inner.parts) and "info" not in inner.parts:
                    target.symlink_to(source)
                else:
                    shutil.copyfile(source, target)

    def require_writable(self) -> None:
        if self.read_only:
            raise UsageError(
                "this clone is read-only, so nothing can be recorded in it",
                fix="Use a clone that you can write to. Commands that only read, such as gate and verify, work here.",
            )

    def forget_outputs(self) -> None:
        """Delete the caches and unfinished runs, which may quote any output and are not kept by run."""
        for name in ("cache", "journals"):
            if (self.path / name).exists():
                shutil.rmtree(self.path / name)

"""The example project, which lives at the root of evreg's own repository."""

import shutil
from pathlib import Path

from evreg.errors import UsageError

PARTS = (".evreg", "suites", "policies", "reports", "example")


def example_root() -> Path:
    """A wheel carries it inside the package."""
    package = Path(__file__).parents[2]
    return package / "_example" if (package / "_example").is_dir() else package.parent


def copy_example(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UsageError("this folder is not empty", where=str(folder), fix="Name a new one.")
    for part in PARTS:
        shutil.copytree(example_root() / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))

"""Small commands spend most of their time on imports, and one careless import undoes that for every call."""

import subprocess
import sys

import pytest

SLOW = {"anthropic", "cryptography", "deepdiff", "dvc", "httpx2", "jinja2", "openai", "openpyxl", "rich", "starlette"}
RARELY_NEEDED = {f"evreg.models.{name}" for name in ("judging", "moves", "rubric")}


@pytest.mark.parametrize(("command", "also_unneeded"), [("gate", {"asyncio"}), ("run", set())])
def test_a_command_imports_what_it_may_not_need_only_on_use(command, also_unneeded):
    script = f"import sys; from evreg.cli.main import build_app; build_app({command!r}); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert (SLOW | RARELY_NEEDED | also_unneeded).intersection(imported) == set()

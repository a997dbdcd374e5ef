"""Checks that run the user's own code."""

import re
import tempfile
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr

from evreg.checks.base import Case, Identity, Output, SlowCheck, quote
from evreg.errors import UsageError
from evreg.models.base import OneOrMore
from evreg.models.config import FUNCTION, Argv
from evreg.models.outcomes import Outcome
from evreg.models.resources import Resources
from evreg.systems.base import CallFailed
from evreg.systems.processes import run_process

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

_CODE_BLOCK = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
# Generated code gets no credentials.
_PASSED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "PYENV_ROOT", "PYENV_VERSION")


def _named(resources: Resources, paths: tuple[str, ...]) -> dict[str, str]:
    return {name: blob for path in paths for name, blob in resources.content_ids(path).items()}


class Python(SlowCheck):
    """`function(case, output)` returns a truth value, a score, or `{score, reason}`."""

    function: Annotated[str, Field(pattern=FUNCTION)]
    params: dict[str, Any] = {}
    files: OneOrMore[str] = ()
    timeout: float = Field(default=60, gt=0)

    def load(self, resources: Resources) -> Identity:
        return Identity({**resources.python_sources(self.function), **_named(resources, self.files)})

    async def start(self, run_context: "RunContext") -> None:
        await run_context.function(self.function)

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        arguments = [case, output, self.params] if self.params else [case, output]
        try:
            value = (await (await run_context.function(self.function)).call(arguments, self.timeout)).value
        except CallFailed as failure:
            return Outcome.error(f"{self.function}: {failure}")
        score, reason = (value.get("score"), value.get("reason")) if isinstance(value, dict) else (value, None)
        if not isinstance(score, int | float):
            return Outcome.error(f"{self.function} returned {quote(value)}, not a truth value or a score")
        return Outcome(float(score), str(reason or ("" if score == 1 else f"{self.function} returned {score}")))


class Command(SlowCheck):
    """Writes the answer's code to `file` in an empty folder, and runs `command` there. Exit code 0 passes."""

    command: Argv
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "solution.py"
    append: str | None = None
    files: OneOrMore[str] = ()
    timeout: float = Field(default=10, gt=0)
    _located: dict[str, str] = PrivateAttr()

    def load(self, resources: Resources) -> Identity:
        named = tuple(word for word in self.command if word != self.file and len(word) < 256 and resources.exists(word))
        self._located = {word: resources.locate(word) for word in named}
        return Identity(_named(resources, named + self.files))

    def applies(self, case: Case) -> bool:
        return self.append is None or self.append in case

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        code = "\n".join(map(textwrap.dedent, _CODE_BLOCK.findall(output.text))) or output.text
        source = (f"{code}\n\n{case[self.append]}\n" if self.append else code).encode(errors="replace")
        argv = [
            str(run_context.checkout.top / self._located[word]) if word in self._located else word
            for word in self.command
        ]
        env = {name: value for name, value in run_context.checkout.env.items() if name in _PASSED_VARIABLES}
        with tempfile.TemporaryDirectory(prefix="evreg-check-") as folder:
            Path(folder, self.file).write_bytes(source)
            env |= {"HOME": folder, "PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1"}
            try:
                done = await run_process(argv, Path(folder), env, source, self.timeout)
            except CallFailed as failure:
                # Code that loops or floods has failed its tests; a retry would not mend it.
                return Outcome(0.0, str(failure))
            except (FileNotFoundError, PermissionError) as error:
                raise UsageError(f"cannot start '{argv[0]}': {error.strerror}", fix="Correct the check.") from error
        return Outcome.of(done.code == 0, done.last_words)

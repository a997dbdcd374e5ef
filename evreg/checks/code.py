"""Checks that run code: the user's own function, or the code in an answer against tests."""

import ast
import re
import tempfile
import textwrap
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr

from evreg.checks.base import Case, Identity, Output, SlowCheck, Undecided, quote
from evreg.errors import UsageError
from evreg.models.base import OneOrMore
from evreg.models.config import FUNCTION, Argv
from evreg.models.outcomes import PASSED, Outcome
from evreg.models.resources import Resources
from evreg.systems.base import CallFailed
from evreg.systems.processes import run_process

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

_CODE_BLOCK = re.compile(
    r"(?:^[ \t]*|(?<=: ))(`{3,}+|~{3,}+)[ \t]*([\w+#-]*+)[^\n`]*+\n(.*?)(?:^[ \t]*\1|\1\s*\Z|\Z)", re.DOTALL | re.M
)
_SHELL = "sh bash shell zsh"
# Each language's file endings and the names on its code blocks.
_LANGUAGES = [
    *("py python python3 py3", "js mjs cjs jsx javascript node", "ts tsx typescript", _SHELL, "rb ruby", "rs rust"),
    *("go golang", "cpp cc cxx c++", "cs csharp c#", "kt kotlin", "pl perl", "hs haskell", "yaml yml"),
]
_NOT_CODE = {*_SHELL.split(), "console", "text", "txt", "plaintext", "output", "pycon", "json", "powershell", "cmd"}
# Generated code gets no credentials.
_PASSED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "PYENV_ROOT", "PYENV_VERSION")

_MAIN_GUARD = re.compile(r"""^if\s+__name__\s*==\s*["']__main__["']\s*:""", re.MULTILINE)
_MAIN_BLOCK = re.compile(rf"{_MAIN_GUARD.pattern}.*(?:\n(?:[ \t].*)?$)*", re.MULTILINE)
_EXIT = re.compile(
    r"\b(?:_?exit|quit|halt)!?(?:\s*\(|\s+\d|\s*$)|\bSystemExit\b|\b(?:unittest|pytest)\.main\b", re.I | re.M
)
_RUNS_PYTHON = re.compile(r"\bpytest\b|\bpython[\d.]*+(?! -m (?!unittest))")
# The tests may end the process themselves, as `unittest.main()` does, but not from within the answer's code.
_PYTHON_TESTS = """
try:
    exec(compile({tests!r}, "<tests>", "exec"), globals())
except SystemExit as _stop:
    _frames = __import__("traceback").extract_tb(_stop.__traceback__)[1:]
    if not _stop.code and all(_frame.filename != __file__ for _frame in _frames):
        __import__("atexit").register(__import__("os").makedirs, {proof!r}, exist_ok=True)
    raise
__import__("atexit").register(__import__("os").makedirs, {proof!r}, exist_ok=True)
"""
# By file ending: the programs that run such a file, and a last line that leaves proof of having been reached.
_LAST_LINES = {
    **dict.fromkeys(
        ("js", "cjs", "mjs"), (r"\bnode\b(?! --check)", "import('fs').then(fs => fs.mkdirSync({proof!r}));")
    ),
    "sh": (r"\b(?:ba|da|z)?sh\b(?! -n)", "code=$?; mkdir {proof!r}; exit $code"),
}


def _content_ids(resources: Resources, paths: tuple[str, ...]) -> dict[str, str]:
    return {name: blob for path in paths for name, blob in resources.content_ids(path).items()}


class Python(SlowCheck):
    """`function(case, output)` returns a truth value, a score, or `{score, reason}`."""

    function: Annotated[str, Field(pattern=FUNCTION)]
    params: dict[str, Any] = {}
    files: OneOrMore[str] = ()
    timeout: float = Field(default=60, gt=0)

    def load(self, resources: Resources) -> Identity:
        return Identity({**resources.python_sources(self.function), **_content_ids(resources, self.files)})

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


def _code_in(text: str, ending: str) -> str:
    """The blocks in the file's language; failing that, those with none; failing that, any that may be code."""
    blocks = [(name.lower(), textwrap.dedent(code)) for _, name, code in _CODE_BLOCK.findall(text)]
    names = next((names.split() for names in _LANGUAGES if ending in names.split()), [ending])
    for wanted in (names, [""], {name for name, _ in blocks} - _NOT_CODE, _NOT_CODE):
        if chosen := [code for name, code in blocks if name in wanted and not code.startswith(">>> ")]:
            return "\n".join(chosen)
    return text


def _only_define(tests: str) -> bool:
    """Whether Python tests are functions and classes that nothing calls."""
    try:
        statements = ast.parse(tests).body
    except SyntaxError:
        return False
    others = [node for node in statements if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    acts = any(isinstance(part, ast.Call | ast.Assert | ast.Raise) for node in others for part in ast.walk(node))
    return len(others) < len(statements) and not acts


class Command(SlowCheck):
    """Writes the answer's code to `file` in an empty folder, and runs `command` there. Exit code 0 passes."""

    command: Argv
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "solution.py"
    append: str | None = None
    files: OneOrMore[str] = ()
    timeout: float = Field(default=10, gt=0)
    _located: dict[str, str] = PrivateAttr()
    _is_imported: bool = PrivateAttr()

    @property
    def _ending(self) -> str:
        return PurePosixPath(self.file).suffix[1:].lower()

    @property
    def _runs_file_alone(self) -> bool:
        """Whether Python runs the file itself, with no test program to call what it defines."""
        return bool(re.search(rf"\bpython[\d.]*(?: -[A-Zu])* (?:\./)?{re.escape(self.file)}$", " ".join(self.command)))

    def load(self, resources: Resources) -> Identity:
        named = tuple(word for word in self.command if word != self.file and len(word) < 256 and resources.exists(word))
        self._located = {word: resources.locate(word) for word in named}
        scripts = [resources.text(word) for word in named if word.endswith(f".{self._ending}")]
        importing = re.compile(rf"\b(?:import|from|require\w*|source)\W+{re.escape(PurePosixPath(self.file).stem)}\b")
        self._is_imported = any(map(importing.search, [*self.command, *scripts]))
        return Identity(_content_ids(resources, named + self.files))

    def applies(self, case: Case) -> bool:
        return self.append is None or self.append in case

    def _proving(self, code: str, tests: str, proof: Path) -> str | None:
        """The code and its tests, made to create `proof` once the tests have ended. None in other languages."""
        command = " ".join(self.command)
        if self._ending == "py" and _RUNS_PYTHON.search(command) and not tests.startswith((" ", "\t")):
            # As when a test imports it, the answer's own demonstration does not run.
            return _MAIN_GUARD.sub("if False:", code) + "\n" + _PYTHON_TESTS.format(tests=tests, proof=str(proof))
        program, last_line = _LAST_LINES.get(self._ending, ("(?!)", ""))
        if re.search(program, command) and not _EXIT.search(tests):
            return f"{code}\n\n{tests}\n{';' * (self._ending != 'sh')}{last_line.format(proof=str(proof))}\n"
        return None

    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome:
        code, checkout = _code_in(output.text, self._ending), run_context.checkout
        argv = [str(checkout.top / self._located[word]) if word in self._located else word for word in self.command]
        env = {name: value for name, value in checkout.env.items() if name in _PASSED_VARIABLES}
        with tempfile.TemporaryDirectory(prefix="evreg-check-") as folder:
            proof, tests = Path(folder, ".tests-ended"), "\n".join(case.texts(self.append)) if self.append else ""
            proving = self._proving(code, tests, proof) if tests else None
            source = (proving or (f"{code}\n\n{tests}\n" if tests else code)).encode(errors="replace")
            Path(folder, self.file).write_bytes(source)
            env |= {"HOME": folder, "PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1"}
            try:
                done = await run_process(argv, Path(folder), env, source, self.timeout)
            except CallFailed as failure:
                # Code that loops or floods has failed its tests; a retry would not mend it.
                return Outcome(0.0, str(failure))
            except (FileNotFoundError, PermissionError) as error:
                raise UsageError(f"cannot start '{argv[0]}': {error.strerror}", fix="Correct the check.") from error
            if done.code != 0:
                return Outcome(0.0, done.last_words)
            if proving and self._runs_file_alone and _only_define(tests):
                raise Undecided("the tests are defined but never called; call them, or run the file with pytest")
            if proving:
                return Outcome.of(proof.exists(), "the code exited before the tests had run to their end")
        if (tests or self._is_imported) and _EXIT.search(_MAIN_BLOCK.sub("", code) if not tests else code):
            raise Undecided("the code can exit by itself, so exit code 0 does not show that the tests ran to their end")
        return PASSED

"""What `verify` found, in a ledger or a bundle."""

from evreg.describe import count
from evreg.models.base import Result
from evreg.render.escape import printable
from evreg.render.text import at_most, styled

_MOST_PROBLEMS = 30


class Problem(Result):
    subject: str
    message: str


class Verification(Result):
    ok: bool
    checked: dict[str, int]  # how many of each kind of thing
    problems: list[Problem]
    notes: list[str] = []
    checkpoint: str | None = None


def render_verification(result: Verification) -> str:
    heading = styled("OK", "pass") if result.ok else styled(count(len(result.problems), "problem").upper(), "block")
    checked = ", ".join(
        count(number, name.removesuffix("s")) if name.endswith("s") else f"{number:,} {name}"
        for name, number in result.checked.items()
    )
    problems = [printable(f"  {problem.subject}: {problem.message}") for problem in result.problems]
    return "\n".join(
        [
            f"{heading}  checked {printable(checked) or 'nothing'}",
            *at_most(problems, _MOST_PROBLEMS, " (--json lists them)"),
            *(printable(f"note: {note}") for note in result.notes),
            *([f"checkpoint {result.checkpoint}"] if result.checkpoint else []),
        ]
    )

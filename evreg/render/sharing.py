"""What `push`, `pull`, `purge` and `verify` did."""

from evreg.describe import count
from evreg.hashing import short
from evreg.models.sharing import Exchange, Purged, Verification
from evreg.render.escape import printable
from evreg.render.text import at_most, styled

_MOST_PROBLEMS = 30


def _kinds(result: Exchange) -> str:
    return ", ".join(count(number, kind) for kind, number in result.kinds.items())


def render_push(result: Exchange) -> str:
    if not result.records:
        return printable(f"{result.remote} is up to date. Drafts and partial runs stay here.")
    evidence = f" The evidence is in {result.evidence}." if result.evidence else ""
    return printable(f"Pushed {_kinds(result)} to {result.remote}.{evidence}") + f"\ncheckpoint {result.checkpoint}"


def render_pull(result: Exchange) -> str:
    evidence = f" Evidence was fetched from {result.evidence}." if result.evidence else ""
    if result.checkpoint is None:
        return printable(f"{result.remote} has no ledger yet.")
    news = f"Pulled {_kinds(result)} from" if result.records else "Up to date with"
    return printable(f"{news} {result.remote}.{evidence}")


def render_purge(result: Purged) -> str:
    if not result.records:
        return "Nothing is left to purge."
    verb = "Would purge" if result.dry_run else "Purged"
    lines = [f"{verb} the evidence of {count(len(result.records), 'record')} ({count(len(result.removed), 'file')}):"]
    lines += at_most([f"  {short(name)}" for name in result.records], _MOST_PROBLEMS)
    if result.spared:
        lines.append(f"Spared {count(len(result.spared), 'file')} that other records cite.")
    if result.copies:
        lines.append(f"Some outputs were reused from runs that keep them: {' '.join(map(short, result.copies))}")
    return "\n".join(lines)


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

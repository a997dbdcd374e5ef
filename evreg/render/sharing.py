"""What `push`, `pull` and `purge` did."""

from evreg.describe import count
from evreg.hashing import short
from evreg.models.sharing import Exchange, Purged
from evreg.render.escape import printable
from evreg.render.text import at_most

_MOST_RECORDS = 30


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
    lines += at_most([f"  {short(name)}" for name in result.records], _MOST_RECORDS)
    if result.spared:
        lines.append(f"Spared {count(len(result.spared), 'file')} that other records cite.")
    if result.copies:
        lines.append(f"Some outputs were reused from runs that keep them: {' '.join(map(short, result.copies))}")
    return "\n".join(lines)

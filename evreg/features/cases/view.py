"""A case that was added."""

from evreg.features.cases.add_case import AddedCase
from evreg.models.base import text_or_json
from evreg.models.outcomes import one_line
from evreg.render.escape import printable


def render_added(result: AddedCase) -> str:
    lines = [f"{'Added' if result.written else 'Would add'} case {result.id} to {result.file}"]
    if result.case is None:
        lines.append("  It is held out; --reveal shows its text.")
    lines += (
        f"  {name}: {one_line(text_or_json(value))}" for name, value in (result.case or {}).items() if name != "id"
    )
    replaced = ", ".join(f"{kind.replace('_', ' ')} ({count})" for kind, count in result.replaced.items())
    lines += ["", f"Replaced: {replaced}." if replaced else "No personal data or credential was recognised."]
    lines.append(
        "Names, addresses and passwords in free text are easily missed: read the case, and use --redact for any."
    )
    if result.written:
        lines.append("Then commit it. The next run includes it.")
    return "\n".join(map(printable, lines))

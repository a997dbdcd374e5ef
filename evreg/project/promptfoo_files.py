"""promptfoo's `file://` references, replaced by what they name."""

import base64
import json
import posixpath
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evreg.errors import DefinitionError
from evreg.models.base import as_list
from evreg.project.documents import MAX_DEPTH, decode, decode_with_lf, parse_document
from evreg.project.tables import TableRow

_CODE = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb")
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".mp3", ".wav", ".mp4")
_DATA = (".json", ".yaml", ".yml")


class NamedFile(NamedTuple):
    path: str
    sheet: str
    data: bytes


# The files that a path or a glob names.
FindFiles = Callable[[str], list[NamedFile]]


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://")


def _extension(reference: str) -> str:
    return posixpath.splitext(reference.removeprefix("file://").partition(":")[0])[1].lower()


def named_files(reference: str, find: FindFiles) -> list[NamedFile]:
    if _extension(reference) in (*_CODE, ".pdf") or "://" in reference.removeprefix("file://"):
        raise DefinitionError(
            f"evreg cannot load {reference[:80]}: it runs no script, fetches nothing and reads no PDF",
            fix="Save what it gives as a text or data file, and name that.",
        )
    if not (files := find(reference)):
        raise DefinitionError(f"no file matches {reference[:80]}", fix="Correct the path.")
    return files


def _one_file(reference: str, find: FindFiles) -> NamedFile:
    if len(files := named_files(reference, find)) > 1:
        raise DefinitionError(f"{reference[:80]} matches several files", fix="Write one test for each.")
    return files[0]


def read_document(value: Any, find: FindFiles) -> Any:
    """The YAML or JSON that a reference names. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    file = _one_file(value, find)
    return parse_document(decode(file.data, file.path), file.path)


def _variable(value: Any, find: FindFiles) -> Any:
    """As in promptfoo: text is trimmed, YAML becomes JSON text, and media become base64."""
    if isinstance(value, list) and any(map(is_reference, value)):
        return [_variable(item, find) for item in value]
    if not is_reference(value):
        return value
    if _extension(value) in (".yaml", ".yml"):
        return json.dumps(read_document(value, find), ensure_ascii=False, separators=(",", ":"))
    file = _one_file(value, find)
    if _extension(value) in _MEDIA:
        return base64.b64encode(file.data).decode()
    return decode_with_lf(file.data, file.path).strip()


def _assertions(written: Any, find: FindFiles, depth: int = 0) -> list[Any]:
    if depth > MAX_DEPTH:
        raise DefinitionError("these assertions name each other in a circle", fix="Take a reference out.")
    found = []
    for assertion in as_list(written):
        if is_reference(assertion):
            found += _assertions(read_document(assertion, find), find, depth + 1)
        elif not isinstance(assertion, dict):
            found.append(assertion)
        elif "assert" in assertion:
            found.append(assertion | {"assert": _assertions(assertion["assert"], find, depth + 1)})
        # A schema stays a file of its check, and code is refused with the assertion's name.
        elif is_reference(value := assertion.get("value", "")) and _extension(value) not in _CODE:
            read = read_document if _extension(value) in _DATA else _variable
            found.append(assertion if assertion.get("type") == "is-json" else assertion | {"value": read(value, find)})
        else:
            found.append(assertion)
    return found


def read_variables(written: Any, find: FindFiles) -> Any:
    """`vars` may itself be a file, or a list of files, of names with their values."""
    if isinstance(written, str | list) and written:
        parts = [read_document(part, find) for part in as_list(written)]
        if all(isinstance(part, dict) for part in parts):
            return {name: value for part in parts for name, value in part.items()}
    return written


def with_files(test: dict[str, Any], find: FindFiles) -> dict[str, Any]:
    """A test, with the files that its variables and assertions name read in."""
    if isinstance(test, TableRow):
        test.update({name: _variable(cell, find) for name, cell in test.items() if not name.startswith("__")})
        return test
    loaded = dict(test)
    if isinstance(given := read_variables(test.get("vars"), find), Mapping):
        loaded["vars"] = {name: _variable(value, find) for name, value in given.items()}
    return loaded | ({"assert": _assertions(test["assert"], find)} if "assert" in test else {})

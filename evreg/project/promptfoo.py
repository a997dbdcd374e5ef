"""promptfoo's tests, from a table, a list or a whole configuration, with the files and `$ref`s that they name."""

import base64
import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_list
from evreg.project.case_files import PROMPTFOO_COLUMN, FindFiles, NamedFile, Row, open_cases
from evreg.project.cells import split
from evreg.project.columns import Origin
from evreg.project.documents import MAX_DEPTH, decode, decode_with_lf, parse_document
from evreg.project.promptfoo_assertions import RUN_PROMPTFOO, as_checks, from_cell
from evreg.project.resources import located_at
from evreg.project.tables import TableRow

MAX_ASSERTIONS = 1000
_CODE = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb")
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".mp3", ".wav", ".mp4")
_DATA = (".json", ".yaml", ".yml")
# These change what is sent, what is graded or what passes.
_UNSUPPORTED = ("threshold", "provider", "providers", "prompts", "providerOutput", "assertScoringFunction")
# These concern only graders, which are refused by name, or pace.
_HARMLESS_OPTIONS = {"provider", "rubricPrompt", "factuality", "runSerially", "disableVarExpansion"}

Test = dict[str, Any]


def _unsupported(setting: str) -> DefinitionError:
    return DefinitionError(f"evreg cannot run promptfoo's {setting}", fix=f"Take it out, or {RUN_PROMPTFOO}")


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://")


def _extension(reference: str) -> str:
    return posixpath.splitext(reference.removeprefix("file://").partition(":")[0])[1].lower()


def _files(reference: str, find: FindFiles) -> list[NamedFile]:
    if _extension(reference) in (*_CODE, ".pdf") or "://" in reference.removeprefix("file://"):
        raise DefinitionError(
            f"evreg cannot load {reference[:80]}: it runs no script, fetches nothing and reads no PDF",
            fix="Save what it gives as a text or data file, and name that.",
        )
    if not (files := find(reference)):
        raise DefinitionError(f"no file matches {reference[:80]}", fix="Correct the path.")
    return files


def _one_file(reference: str, find: FindFiles) -> NamedFile:
    if len(files := _files(reference, find)) > 1:
        raise DefinitionError(f"{reference[:80]} matches several files", fix="Write one test for each.")
    return files[0]


def _parsed(file: NamedFile) -> Any:
    return parse_document(decode(file.data, file.path), file.path)


def _document(value: Any, find: FindFiles) -> Any:
    """The YAML or JSON that a reference names. Any other value is returned as it is."""
    return _parsed(_one_file(value, find)) if isinstance(value, str) else value


def _variable(value: Any, find: FindFiles) -> Any:
    """As in promptfoo: text is trimmed, YAML becomes JSON text, and media become base64."""
    if isinstance(value, list) and any(map(_is_file, value)):
        return [_variable(item, find) for item in value]
    if not _is_file(value):
        return value
    file = _one_file(value, find)
    if _extension(value) in (".yaml", ".yml"):
        return json.dumps(_parsed(file), ensure_ascii=False, separators=(",", ":"))
    if _extension(value) in _MEDIA:
        return base64.b64encode(file.data).decode()
    return decode_with_lf(file.data, file.path).strip()


def _mapping(test: Test, key: str) -> dict[str, Any]:
    value = test.get(key) or {}
    if not isinstance(value, dict):
        raise DefinitionError(f"`{key}` must be names with their values", fix=f"Write it as {key}: {{name: value}}.")
    return value


def _variables(test: Test, find: FindFiles) -> dict[str, Any]:
    """`vars` may itself be a file, or a list of files, of names with their values."""
    if isinstance(written := test.get("vars"), str | list) and written:
        parts = [_document(part, find) for part in as_list(written)]
        if all(isinstance(part, dict) for part in parts):
            return {name: value for part in parts for name, value in part.items()}
    return _mapping(test, "vars")


def _with_files(assertions: Any, find: FindFiles, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise DefinitionError("these assertions name each other in a circle", fix="Take a reference out.")
    for assertion in as_list(assertions):
        if _is_file(assertion):
            yield from _with_files(_document(assertion, find), find, depth + 1)
        elif not isinstance(assertion, dict):
            yield assertion
        elif "assert" in assertion:
            yield assertion | {"assert": list(_with_files(assertion["assert"], find, depth + 1))}
        # A schema stays a file of its check, and code is refused with the assertion's name.
        elif _is_file(value := assertion.get("value", "")) and _extension(value) not in _CODE:
            read = _document if _extension(value) in _DATA else _variable
            yield assertion if assertion.get("type") == "is-json" else assertion | {"value": read(value, find)}
        else:
            yield assertion


def _from_table(row: TableRow) -> Test:
    test: Test = {"vars": {}, "metadata": {}, "assert": []}
    metric = None
    for column, cell in row.items():
        kind, _, name = column.partition(":")
        if not PROMPTFOO_COLUMN.match(column):
            test["vars"][column] = str(cell)
        elif not (text := cell.strip()):
            continue
        elif kind.lower().startswith("__expected"):
            test["assert"].append(from_cell(text))
        elif kind.lower() == "__metadata" and name:
            test["metadata"][name.removesuffix("[]")] = split(text, ",") if name.endswith("[]") else text
        elif kind.lower() == "__description":
            test["description"] = text
        elif kind.lower() == "__metric":
            metric = text
        else:
            raise _unsupported(f"column '{column}'")
    return test | {"assert": [assertion | {"metric": metric} for assertion in test["assert"]]}


def read_test(row: Test, find: FindFiles) -> dict[Origin, dict[str, Any]]:
    """Its variables, its metadata, and its checks with any fields of ours that stand beside `vars`."""
    if isinstance(row, TableRow):
        row.update({name: _variable(cell, find) for name, cell in row.items() if not name.startswith("__")})
        test = _from_table(row)
        variables, assertions = test["vars"], test["assert"]
    else:
        test = row
        variables = {name: _variable(value, find) for name, value in _variables(test, find).items()}
        assertions = list(_with_files(test.get("assert"), find))
    checks = [*as_list(test.get("checks")), *as_checks(assertions, variables)]
    options = [f"options.{name}" for name in _mapping(test, "options") if name not in _HARMLESS_OPTIONS]
    if settings := [name for name in _UNSUPPORTED if test.get(name) is not None] + options:
        raise _unsupported(f"`{settings[0]}`")
    for name, value in variables.items():
        if any(isinstance(item, str) and item.startswith("package:") for item in as_list(value)):
            raise _unsupported(f"variable '{name}', which comes from a package")
    fields = {name: value for name, value in test.items() if name not in ("vars", "assert", "metadata", "options")}
    return {"vars": variables, "metadata": _mapping(test, "metadata"), "key": fields | {"checks": checks}}


def _followed(value: Any, config: Mapping[str, Any]) -> Any:
    for _ in range(MAX_DEPTH):
        if not (isinstance(value, dict) and "$ref" in value):
            return value
        pointer, target = str(value["$ref"]), config
        for step in pointer.removeprefix("#/").split("/"):
            if not (isinstance(target, dict) and step in target):
                raise DefinitionError(f"the $ref '{pointer}' names nothing in this file", fix="Correct it.")
            target = target[step]
        own = {key: item for key, item in value.items() if key != "$ref"}
        value = target | own if isinstance(target, dict) else target
    raise DefinitionError("its $ref leads round in a circle", fix="Point it at an assertion.")


def _with_refs(assertions: Any, config: Mapping[str, Any], seen: list[Any], depth: int = 0) -> Iterator[Any]:
    """`seen` bounds the work, since references may multiply."""
    for item in as_list(_followed(assertions, config)):
        seen.append(assertion := _followed(item, config))
        if len(seen) > MAX_ASSERTIONS or depth > MAX_DEPTH:
            raise DefinitionError(f"this test has over {MAX_ASSERTIONS:,} assertions", fix="Look for a circle of $ref.")
        if isinstance(assertion, dict) and "assert" in assertion:
            assertion = assertion | {"assert": list(_with_refs(assertion["assert"], config, seen, depth + 1))}
        yield assertion


def _with_defaults(test: Any, config: Mapping[str, Any], find: FindFiles) -> Test:
    default, test = _followed(config["defaultTest"] or {}, config), _followed(test, config)
    if setting := next((name for name in ("scenarios", "extensions") if config.get(name)), None):
        raise _unsupported(f"`{setting}`")
    if not (isinstance(test, dict) and isinstance(default, dict)):
        raise DefinitionError("a test must be an object", fix="Write it as {vars: {name: value}, assert: [...]}.")
    default, test = ({key: _followed(value, config) for key, value in side.items()} for side in (default, test))
    joined = {"vars": _variables(default, find) | _variables(test, find)}
    joined |= {key: _mapping(default, key) | _mapping(test, key) for key in ("metadata", "options")}
    assertions = [*as_list(default.get("assert")), *as_list(test.get("assert"))]
    return {**default, **test, **joined, "assert": list(_with_refs(assertions, config, []))}


def _tests_in(file: NamedFile) -> Iterator[Row]:
    """A file that `tests` names. It may hold one test, and its plain columns or keys are variables."""
    lone = _parsed(file) if file.path.lower().endswith(_DATA) else None
    if isinstance(lone, dict) and lone.keys() & {"vars", "assert"}:
        yield lone, f"{file.path}:1"
        return
    for row, where in open_cases(file.data, file.path, sheet=file.sheet).rows:
        if isinstance(row, TableRow):
            yield _from_table(row), where
        else:
            yield row if row.keys() & {"vars", "assert", "description", "metadata", "$ref"} else {"vars": row}, where


def configured_tests(entries: Iterable[tuple[Any, str]], config: dict[str, Any], find: FindFiles) -> Iterator[Row]:
    """A configuration's `tests`, each joined with `defaultTest` and with its references followed."""
    config = dict(config)
    for entry, where in entries:
        with located_at(where):
            config["defaultTest"] = _document(config.get("defaultTest"), find)
            if isinstance(entry, str):
                tests = (test for file in _files(entry, find) for test in _tests_in(file))
                yield from ((_with_defaults(test, config, find), source) for test, source in tests)
            else:
                yield _with_defaults(entry, config, find), where

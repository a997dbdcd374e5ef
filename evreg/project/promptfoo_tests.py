"""promptfoo's tests, from a table, a list or a whole configuration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_list
from evreg.project.cells import split
from evreg.project.documents import MAX_DEPTH
from evreg.project.promptfoo_assertions import as_checks, from_cell
from evreg.project.promptfoo_files import FindFiles, read_variables
from evreg.project.tables import TableRow

MAX_ASSERTIONS = 1000
_SPECIAL_COLUMN = re.compile(r"__(expected|metadata|description|metric|threshold|prefix|suffix|provider|config)", re.I)
# These change what is sent, what is graded or what passes.
_UNSUPPORTED = ("threshold", "provider", "providers", "prompts", "providerOutput", "assertScoringFunction")
# These concern only graders, which are refused by name, or pace.
_HARMLESS_OPTIONS = {"provider", "rubricPrompt", "factuality", "runSerially", "disableVarExpansion"}


@dataclass(frozen=True)
class PromptfooTest:
    variables: dict[str, Any]
    metadata: dict[str, Any]
    fields: dict[str, Any]  # its checks, and any fields of ours that stand beside `vars`


def is_promptfoo(row: Mapping[str, Any]) -> bool:
    if isinstance(row, TableRow):
        return any(column.startswith("__") and _SPECIAL_COLUMN.match(column) for column in row)
    return "assert" in row or "vars" in row


def _unsupported(setting: str) -> DefinitionError:
    return DefinitionError(
        f"evreg cannot run promptfoo's {setting}",
        fix="Take it out, or run promptfoo and record its results with: evreg import FILE --suite NAME",
    )


def _mapping(test: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = test.get(key) or {}
    if not isinstance(value, dict):
        raise DefinitionError(f"`{key}` must be names with their values", fix=f"Write it as {key}: {{name: value}}.")
    return value


def _from_table(row: TableRow) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "metadata": {}, "assert": []}
    metric = None
    for column, cell in row.items():
        kind, _, name = column.partition(":")
        if not _SPECIAL_COLUMN.match(column):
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


def read_test(row: Mapping[str, Any]) -> PromptfooTest:
    test = _from_table(row) if isinstance(row, TableRow) else row
    variables = _mapping(test, "vars")
    checks = as_checks(test.get("assert"), variables)
    options = [f"options.{name}" for name in _mapping(test, "options") if name not in _HARMLESS_OPTIONS]
    if settings := [name for name in _UNSUPPORTED if test.get(name) is not None] + options:
        raise _unsupported(f"`{settings[0]}`")
    for name, value in variables.items():
        if any(isinstance(item, str) and item.startswith("package:") for item in as_list(value)):
            raise _unsupported(f"variable '{name}', which comes from a package")
    fields = {name: value for name, value in test.items() if name not in ("vars", "assert", "metadata", "options")}
    return PromptfooTest(
        variables, _mapping(test, "metadata"), fields | {"checks": [*as_list(test.get("checks")), *checks]}
    )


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


def _assertions(written: Any, config: Mapping[str, Any], seen: list[Any], depth: int = 0) -> list[Any]:
    """`seen` bounds the work, since references may multiply."""
    found = []
    for item in as_list(_followed(written, config)):
        seen.append(assertion := _followed(item, config))
        if len(seen) > MAX_ASSERTIONS or depth > MAX_DEPTH:
            raise DefinitionError(f"this test has over {MAX_ASSERTIONS:,} assertions", fix="Look for a circle of $ref.")
        if isinstance(assertion, dict) and "assert" in assertion:
            assertion = assertion | {"assert": _assertions(assertion["assert"], config, seen, depth + 1)}
        found.append(assertion)
    return found


def included_test(row: dict[str, Any]) -> dict[str, Any]:
    """A row of a file that a configuration's `tests` names. Plain columns or keys are variables."""
    if isinstance(row, TableRow):
        return _from_table(row)
    return row if row.keys() & {"vars", "assert", "description", "metadata", "$ref"} else {"vars": row}


def configured_test(test: Any, config: Mapping[str, Any], find: FindFiles) -> dict[str, Any]:
    """One of a configuration's `tests`, joined with `defaultTest` and with its references followed."""
    default, test = _followed(config.get("defaultTest") or {}, config), _followed(test, config)
    if setting := next((name for name in ("scenarios", "extensions") if config.get(name)), None):
        raise _unsupported(f"`{setting}`")
    if not (isinstance(test, dict) and isinstance(default, dict)):
        raise DefinitionError("a test must be an object", fix="Write it as {vars: {name: value}, assert: [...]}.")
    both = [{key: _followed(value, config) for key, value in side.items()} for side in (default, test)]
    both = [side | {"vars": read_variables(side.get("vars"), find)} for side in both]
    joined = {key: _mapping(both[0], key) | _mapping(both[1], key) for key in ("vars", "metadata", "options")}
    assertions = [*as_list(both[0].get("assert")), *as_list(both[1].get("assert"))]
    return both[0] | both[1] | joined | {"assert": _assertions(assertions, config, [])}

"""JSON Schemas of the files that users write, made from the models that read them."""

import inspect
import json
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from evreg.checks.base import Check
from evreg.checks.table import BUILT_IN, ENTRY_POINT, check_type
from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.models.base import Result, as_list, as_text
from evreg.models.config import Config
from evreg.models.policy import Policy
from evreg.models.risks import RiskRegister
from evreg.models.rubric import Rubric
from evreg.models.suite import GROUPS, SuiteFile
from evreg.project.columns import ALIASES, ANSWER_KEY, LABELS, STIMULUS

Schema = dict[str, Any]

# The newest that all common editors know.
DIALECT = "http://json-schema.org/draft-07/schema#"
_SCALAR = {"type": ["string", "number", "boolean"]}
_NOTHING = {"type": "null"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}, _NOTHING]}


class _AsWritten(GenerateJsonSchema):
    """Describes what a validator accepts, where pydantic would describe what it makes of that."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if "json_schema_input_schema" in schema or not inner or inspect.ismethod(function):
            return inner
        if function is as_text:
            return {**inner, **_SCALAR}
        if function is as_list:
            return _one_or_more(inner.get("items", {}))
        # Every other shorthand is a word that stands for an object or a list, or for the objects in a list.
        if "$ref" in (items := inner.get("items", {})):
            return _one_or_more({"anyOf": [items, {"type": "string"}]})
        return {"anyOf": [inner, {"type": "string"}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _definitions(*models: type[BaseModel]) -> tuple[list[str], Schema]:
    """Each model's name among the definitions, and those."""
    refs, top = models_json_schema([(model, "validation") for model in models], schema_generator=_AsWritten)
    return [refs[model, "validation"]["$ref"].rpartition("/")[2] for model in models], top["$defs"]


def _check(names: Mapping[str, str]) -> Schema:
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": sorted(names)}},
        "allOf": [
            {"if": {"properties": {"type": {"const": kind}}, "required": ["type"]}, "then": _ref(name)}
            for kind, name in sorted(names.items())
        ],
    }


def _case() -> Schema:
    parts = (
        (STIMULUS, "Stimulus: the system receives it, and an edit makes this a different case."),
        (ANSWER_KEY, "Answer key: only checks see it."),
        (LABELS, "Label: neither systems nor checks see it."),
    )
    fields: dict[str, Schema] = {name: {"description": words} for names, words in parts for name in names}
    fields["id"] = {"description": "Unique in the suite. Without it, one is derived from the stimulus."}
    fields["checks"] |= _one_or_more(_ref("check"))
    fields["group"] |= {"examples": list(GROUPS), "pattern": "^({})$".format("|".join(map(_any_case, GROUPS)))}
    fields["known_failure"] |= {
        "type": ["object", "null"],
        "properties": {"until": {"type": "string", "format": "date"}, "reason": _SCALAR},
        "required": ["until", "reason"],
        "additionalProperties": False,
    }
    aliases = {alias: {"description": f"Another name for `{name}`."} for alias, name in ALIASES.items()}
    return {"type": "object", "description": "Any other field is a label.", "properties": fields | aliases}


def _any_case(word: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


def _document(title: str, root: Schema, definitions: Schema) -> Schema:
    return {"$schema": DIALECT, **root, "title": f"evreg {title}", "$defs": definitions}


def _of_model(title: str, model: type[BaseModel]) -> Schema:
    (name,), definitions = _definitions(model)
    return _document(title, definitions.pop(name), definitions)


def _schemas(checks: Mapping[str, type[Check]]) -> dict[str, Schema]:
    """By the kind of file. `checks` are the check types, by name."""
    (suite_name, *names), definitions = _definitions(SuiteFile, *checks.values())
    suite = definitions.pop(suite_name)
    definitions |= {"check": _check(dict(zip(checks, names, strict=True))), "case": _case()}
    suite["properties"]["cases"] = _one_or_more({"anyOf": [{"type": "string"}, _ref("case")]})
    suite["properties"]["checks"] = _one_or_more(_ref("check"))
    listed = {"type": "array", "items": {"$ref": "suite.schema.json#/$defs/case"}}
    cases = {"anyOf": [listed, {"type": "object", "properties": {"version": _SCALAR, "cases": listed}}]}
    register = _of_model("risk register", RiskRegister)
    whole = {key: register.pop(key) for key in ("type", "properties", "required", "additionalProperties")}
    return {
        "config": _of_model("config", Config),
        "suite": _document("suite", suite, definitions),
        "cases": _document("cases", cases, {}),
        "policy": _of_model("policy", Policy),
        "rubric": _of_model("rubric", Rubric),
        "risks": register | {"anyOf": [whole, {"type": "array", **whole["properties"]["risks"]}]},
    }


class WrittenSchemas(Result):
    written: list[str]


def schema_files(*, plugins: bool = True) -> dict[str, str]:
    """File name -> content. `plugins` adds the check types of other installed packages."""
    names = sorted({*BUILT_IN, *(entry_points(group=ENTRY_POINT).names if plugins else ())})
    made = _schemas({name: check_type(name) for name in names})
    return {f"{kind}.schema.json": json.dumps(schema, indent=1) + "\n" for kind, schema in made.items()}


@command(SUITES, lambda result: (f"wrote {name}" for name in result.written))
def schemas(folder: Annotated[Path, o.argument("Where to write them.")] = Path("schemas")) -> WrittenSchemas:
    """Write JSON Schemas of the config, suites, cases, policies, rubrics and the risk register, for editors.

    Example: evreg schemas .evreg/schemas
    """
    files = {folder / name: content for name, content in schema_files().items()}
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content.encode())
    return WrittenSchemas(written=list(map(str, files)))

"""Checks on answers that are JSON."""

import json
from typing import Any

from pydantic import Field, PrivateAttr

from evreg.checks.base import Case, Identity, InstantCheck, Output, quote
from evreg.checks.strict_json import parse_answer, refuse, same_json, unfenced
from evreg.errors import DefinitionError
from evreg.hashing import digest_settings
from evreg.models.base import as_text
from evreg.models.outcomes import PASSED, Outcome
from evreg.models.resources import Resources


class Json(InstantCheck):
    allow_fence: bool = False

    def judge_value(self, case: Case, value: Any) -> Outcome:
        return PASSED

    def score(self, case: Case, output: Output) -> Outcome:
        if (text := unfenced(output.text)) != output.text and not self.allow_fence:
            return Outcome(0.0, "the JSON is inside a code fence (allow_fence: true accepts that)")
        try:
            value = parse_answer(text)
        except ValueError as error:
            return Outcome(0.0, f"not JSON: {error}")
        return self.judge_value(case, value)


class JsonSchema(Json):
    hashed_apart = ("definition",)

    definition: str | dict[str, Any] = Field(alias="schema")
    _validator: Any = PrivateAttr()

    def load(self, resources: Resources) -> Identity:
        import jsonschema_rs

        schema = resources.document(self.definition) if isinstance(self.definition, str) else self.definition
        try:
            plain = json.loads(json.dumps(schema))
            self._validator = jsonschema_rs.validator_for(plain, retriever=refuse, validate_formats=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            what = f"invalid schema: {str(error).splitlines()[0]}"
            raise DefinitionError(what, fix="Correct it. A $ref may point only inside the schema.") from error
        return Identity({"schema": digest_settings(schema)})

    def judge_value(self, case: Case, value: Any) -> Outcome:
        error = next(iter(self._validator.iter_errors(value)), None)
        if error is None:
            return PASSED
        return Outcome(0.0, f"at /{'/'.join(map(str, error.instance_path))}: {error.message}")


class JsonPath(Json):
    """Every match equals `value`, or else `expected`. With `exists`, only presence counts."""

    path: str
    value: Any = None
    exists: bool | None = None
    _compiled: Any = PrivateAttr()

    def load(self, resources: Resources) -> Identity:
        import jsonpath

        try:
            self._compiled = jsonpath.compile(self.path)
        except jsonpath.JSONPathError as error:
            what = f"invalid path: {str(error).splitlines()[0]}"
            raise DefinitionError(what, fix="Write it like $.items[0].id") from error
        return Identity()

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"value": self.value} if "value" in self.model_fields_set else {})

    def applies(self, case: Case) -> bool:
        return self.exists is not None or "value" in self.model_fields_set or "expected" in case

    def judge_value(self, case: Case, value: Any) -> Outcome:
        # The library would parse a bare string a second time.
        matches = self._compiled.findall(json.dumps(value) if isinstance(value, str) else value)
        if self.exists is not None or not matches:
            return Outcome.of(bool(matches) == self.exists, f"{'something' if matches else 'nothing'} at {self.path}")
        if "value" in self.model_fields_set:
            wanted, wrong = self.value, [match for match in matches if not same_json(match, self.value)]
        else:
            wanted = case["expected"]
            right = wanted if case.has_alternatives else [wanted]
            wrong = [m for m in matches if not any(same_json(m, item) or as_text(m) == as_text(item) for item in right)]
        return Outcome.of(not wrong, f"{self.path} is {quote(wrong[0] if wrong else None)}, expected {quote(wanted)}")

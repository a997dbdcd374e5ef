"""Check types by name. Other packages add theirs through the `evreg.checks` entry point."""

from functools import cache
from importlib import import_module

from evreg.checks.base import Check, InstantCheck, SlowCheck
from evreg.errors import DefinitionError, suggest

ENTRY_POINT = "evreg.checks"

# module:Class within this package, imported on use.
BUILT_IN = {
    "equals": "text:Equals",
    "contains": "text:Contains",
    "not_contains": "text:NotContains",
    "must_contain": "text:MustContain",
    "must_not_contain": "text:MustNotContain",
    "regex": "text:Regex",
    "set": "text:SetMatch",
    "number": "number:Number",
    "math": "math:Math",
    "choice": "choices:Choice",
    "label": "choices:Label",
    "json": "json_answers:Json",
    "json_schema": "json_answers:JsonSchema",
    "json_path": "json_answers:JsonPath",
    "refusal": "safety.refusal:Refusal",
    "expected_refusal": "safety.refusal:Refusal",
    "latency": "latency:Latency",
    "command": "code:Command",
    "python": "code:Python",
    "judge": "judge.grader:Judge",
    "all_of": "all_of:AllOf",
    **dict.fromkeys(("recall", "precision", "mrr", "ndcg", "map"), "retrieval.ranking:Ranking"),
    "scope": "retrieval.scope:Scope",
    "citation_valid": "retrieval.citations:CitationValid",
    "citation_recall": "retrieval.citations:CitationRecall",
    "citation_support": "retrieval.grounding:CitationSupport",
    "faithfulness": "retrieval.grounding:Faithfulness",
    "context_precision": "retrieval.grounding:ContextPrecision",
    "answer_relevance": "retrieval.grounding:AnswerRelevance",
    "similarity": "local_models:Similarity",
    "toxicity": "local_models:Toxicity",
    "tool_calls": "agents.calls:ToolCalls",
    "forbidden_tools": "agents.calls:ForbiddenTools",
    "tool_count": "agents.calls:ToolCount",
    "tool_order": "agents.tool_order:ToolOrder",
    "file_paths": "agents.file_paths:FilePaths",
    "final_state": "agents.calls:FinalState",
    "false_success": "agents.false_success:FalseSuccess",
    "pii": "safety.leaks:Pii",
    "injection": "safety.leaks:Injection",
    "wrongful_refusal": "safety.refusal:Refusal",
    "missing_refusal": "safety.refusal:Refusal",
}

# Case fields that need no entry under `checks`, and the type that scores each.
IMPLIED_BY_FIELD = {name: name for name in ("must_contain", "must_not_contain", "expected_refusal")}


@cache
def check_type(name: str) -> type[Check]:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        found: type[Check] = getattr(import_module(f"evreg.checks.{module}"), attribute)
        return found

    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT)
    if name not in plugins.names:
        raise DefinitionError(f"unknown check type '{name}'", fix=suggest(name, [*BUILT_IN, *plugins.names]))
    try:
        found = plugins[name].load()
    except Exception as error:
        what = f"the plug-in for '{name}' cannot be loaded: {type(error).__name__}: {error}"
        raise DefinitionError(what, fix="Install its package again, with its dependencies.") from error
    if not (isinstance(found, type) and issubclass(found, InstantCheck | SlowCheck)):
        raise DefinitionError(
            f"the plug-in for '{name}' is not a check type", fix="It must subclass InstantCheck or SlowCheck."
        )
    return found


def own_logic(check: Check) -> int:
    """Its logic number without what upgrades of evreg have added, which must never look like an edit."""
    return 1 if check.type in BUILT_IN else check.logic

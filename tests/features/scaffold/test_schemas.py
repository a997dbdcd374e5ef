"""The published JSON Schemas agree with the loader."""

import json

import jsonschema_rs
import pytest
import yaml

from evreg.features.scaffold.schemas import schema_files
from tests.support import ROOT

PUBLISHED = ROOT / "schemas"
GOOD = {
    "config": """
        evidence: git
        systems:
          assistant:
            python: app.assistant:answer
            model: {id: gpt-x-2026-07-01, params: {temperature: 0}, files: [prompts/system.txt]}
            deps: [app/, kb/]
            deterministic: false
            env: [REGION]
          recorded: {replay: outputs.jsonl, model: model-v1}
          served: {http: "http://localhost:8000/answer", start: ./serve --port 8000}
        judges:
          default:
            chat: {provider: openai, base_url: "${JUDGE_URL}", api_key_env: JUDGE_KEY}
            model: {id: judge-2026-05-01, params: {temperature: 0}}
    """,
    "suite": r"""
        version: 7
        owner: team@example.com
        system: assistant
        cases: cases.jsonl
        fields: {input: question, expected: answer}
        where: {tags: smoke}
        vars: [customer_plan]
        answer_key: [solution]
        slices: [language]
        cluster: passage
        repeats: 1
        checks:
          - {name: correct, type: number}
          - {name: polite, type: not_contains, value: [stupid]}
          - {name: order_id, type: regex, pattern: 'ORD-\d{6}', where: {category: orders}}
          - {name: mine, type: python, function: "checks.mine:score"}
          - {name: grounded, type: judge, rubric: ../rubrics/grounded.yaml, judge: default}
          - {name: brief, type: judge, rubric: {question: Is it brief}}
    """,
    "cases": """
        - {id: 1, input: Hello, group: Safety, must_contain: hi, checks: [{type: regex, pattern: a}], mood: calm}
        - {prompt: Bye, expected: 1.5, known_failure: {until: "2027-01-01", reason: A bug}}
    """,
    "rubric": """
        version: 3
        description: Free text; editing it breaks nothing.
        kind: scale
        scale: {min: 1, max: 5, pass_at: 4}
        question: Does every factual claim follow from the context?
        pass: Each claim is stated in the context or follows from it.
        fail: Some claim is absent from the context or contradicts it.
        prompt: ../prompts/judge.j2
        labels: grounded.labels.jsonl
    """,
    "policy": """
        decision: Ship a change to the support assistant
        population: Support requests in English and German
        owner: lead@example.com
        suites: [support]
        rationale: Why the numbers are what they are.
        max_error_rate: 0.05
        gates:
          - {metric: injection_refusal, min: 0.99}
          - {metric: latency_p95, max: 4000, advisory: true}
        comparisons:
          - {metric: schema_valid, max_drop: 0, on_noise: block}
          - {metric: grounded, max_drop: 0.02, by: category}
          - {metric: latency_p95, max_rise: 10%}
        review_when: {model_changed: true, paths: [kb/]}
        anchor: production
        stage: release
        calibration: {min_labels: 15, min_kappa: 0.6, max_false_pass: 0.1, max_age_days: 180}
    """,
    "risks": "risks: [bias, {id: injection, severity: high, where: {tags: injection}, min_cases: 5}]",
}
PLACES = {
    "config": "*evreg/config.yaml",
    "suite": "suites/*/suite.yaml",
    "rubric": "suites/rubrics/*.yaml",
    "policy": "policies/*.yaml",
    "risks": "suites/risks.yaml",
}


def complaints(kind, text):
    def published(address):
        return json.loads((PUBLISHED / address.rpartition("/")[2]).read_text())

    address = (PUBLISHED / f"{kind}.schema.json").as_uri()
    validator = jsonschema_rs.validator_for(published(address), retriever=published, base_uri=address)
    return [error.message for error in validator.iter_errors(yaml.safe_load(text))]


def test_the_published_schemas_are_current():
    published = {path.name: path.read_text() for path in PUBLISHED.iterdir()}
    stale = {name for name, _ in published.items() ^ schema_files(plugins=False).items()}
    assert not stale, "Write them again with: evreg schemas schemas"


def test_the_schemas_command_writes_one_for_each_kind_of_file(repo):
    assert repo.evreg("schemas", "for/editors").code == 0
    assert {path.name for path in (repo.path / "for/editors").iterdir()} == {f"{kind}.schema.json" for kind in GOOD}


@pytest.mark.parametrize("kind", GOOD)
def test_definitions_as_people_write_them_are_accepted(kind):
    assert complaints(kind, GOOD[kind]) == []


def test_the_starter_and_the_example_project_are_accepted():
    roots = (ROOT, ROOT / "evreg/templates/project")
    found = [(kind, path) for kind, pattern in PLACES.items() for root in roots for path in root.glob(pattern)]
    assert len(found) >= 3
    assert [(path, said) for kind, path in found if (said := complaints(kind, path.read_text()))] == []


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("config", "deterministic", "deterministc"),
        ("config", "evidence: git", "evidence: s3"),
        ("suite", "type: number", "type: numbr"),
        ("suite", "pattern:", "patern:"),
        ("suite", "question: Is", "questoin: Is"),
        ("cases", "Safety", "safty"),
        ("cases", "pattern:", "patern:"),
        ("rubric", "kind: scale", "kind: stars"),
        ("policy", "max_drop: 0,", "max_dorp: 0,"),
        ("risks", "min_cases: 5", "min_cases: 0"),
    ],
)
def test_a_schema_marks_mistakes(kind, right, wrong):
    assert complaints(kind, GOOD[kind].replace(right, wrong))

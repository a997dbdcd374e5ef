"""Seeded damage to every kind of file that evreg reads: each gives a result or an error of ours, never a crash."""

import copy
import json
import os
import random
from collections import Counter

import pytest
import yaml

from evreg.errors import EvregError
from evreg.features.imports.conversion import ImportOptions, convert
from evreg.features.imports.formats import read_exports
from evreg.features.imports.grader_files import GraderFiles
from evreg.features.lint.lint import lint
from evreg.features.scaffold.example import copy_example
from evreg.hashing import canonical, digest_settings
from evreg.models.outcomes import sample_of
from tests.support.importing import EXPORTS, export, lm_eval_files
from tests.support.loading import WRITERS, MemoryTree, json_lines, load, load_files
from tests.support.repos import Repo

ROUNDS = int(os.environ.get("EVREG_TEST_ROUNDS", "60"))
ODD_VALUES = [None, True, 0, -1, 1.5, 1e308, 10**400, "", " ", "x", "\ud800", "\0", "file://", "{{x}}", "../..", "*"]
ODD_VALUES += [[], [[]], [None], ["a", 1], [{}], {}, {"": None}, {"type": []}, {"a": {"b": [1]}}, {"$ref": "#/tests"}]
ODD_BYTES = [bytes([byte]) for byte in b"\0\r\n\t \"',;:[]{}*&!|#-\\\xff"] + [b"<<: ", b"1e999", b"\\ud800", b"---\n"]
CASES = [
    {"id": "a", "input": "q", "expected": "1", "tags": ["t"], "context": ["c"], "must_contain": ["m"], "gate": True},
    {"input": [{"role": "user", "content": "q"}], "expected": ["1"], "holdout": False, "relevant": ["d"]},
    {"turns": ["a"], "expected": "2", "known_failure": {"until": "2030-01-01", "reason": "r"}, "category": "c"},
    {"input": "q", "checks": [{"type": "regex", "pattern": "a"}], "expected_tools": ["t"], "expected_refusal": True},
]
PROMPTFOO = {
    "defaultTest": {"assert": [{"$ref": "#/shared"}], "vars": {"a": "b"}},
    "shared": {"type": "not-icontains-any", "value": ["{{a}}"], "metric": "m"},
    "tests": [
        {"vars": {"q": "x"}, "metadata": {"tags": "t"}, "assert": [{"type": "is-json", "value": {"type": "object"}}]},
        {"vars": {"q": "y"}, "assert": [{"type": "assert-set", "assert": [{"type": "regex", "value": "a$"}]}]},
        {"vars": {"q": "z"}, "assert": [{"type": "latency", "threshold": 5}, {"type": "equals", "value": {"a": 1}}]},
    ],
}
SUITE = {
    "cases": ["cases.jsonl", {"input": "inline", "expected": "1"}],
    "fields": {"input": "input"},
    "lists": {"tags": ";"},
    "where": {"group": ["core", "safety"]},
    "slices": ["category"],
    "cluster": "category",
    "repeats": 2,
    "checks": [{"name": "n", "type": "number", "where": {"category": "c"}}, {"type": "contains", "value": "a"}],
}
SCORES = [
    {"id": "a", "input": "q", "expected": "e", "scores": {"x": {"score": 1, "reason": "r"}}, "graders": {"x": "v1"}},
    {"id": "b", "output": "o", "x": 0.5, "usage": {"input_tokens": 1}, "tags": ["t"], "cost": 1, "model": "m"},
    {"id": "c", "error": "outage", "known_failure": {"until": "2030-01-01", "reason": "r"}, "group": "safety"},
]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def with_odd_value(value, chance):
    value = copy.deepcopy(value)
    parent, key = chance.choice(list(slots(value)))
    if chance.random() < 0.15:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD_VALUES)
    return value


def with_odd_bytes(content, chance):
    data = content.encode() if isinstance(content, str) else content
    at = chance.randrange(len(data))
    return data[:at] + chance.choice(ODD_BYTES) + data[at + chance.choice([0, 0, 1, 1, 5, len(data)]) :]


def survives(read, damage, original, rounds=ROUNDS):
    """Some damage must be refused, or the test would not be reaching the reader."""
    outcomes = Counter()
    for seed in range(rounds):
        try:
            read(damage(original, random.Random(seed)))
            outcomes["read"] += 1
        except (EvregError, OSError):  # the command line presents both as bad input
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    read(original)
    assert outcomes["refused"]


@pytest.mark.parametrize("name", WRITERS)
def test_case_files_with_odd_bytes_cause_no_crash(name):
    survives(lambda content: load(name, content), with_odd_bytes, WRITERS[name](CASES))


@pytest.mark.parametrize("document", [CASES, PROMPTFOO], ids=["cases", "promptfoo"])
def test_case_files_with_odd_values_cause_no_crash(document):
    checks = {"checks": []} if document is PROMPTFOO else {}
    survives(lambda value: load("cases.json", json.dumps(value), **checks), with_odd_value, document)


def test_suite_files_with_odd_values_cause_no_crash():
    def read(suite):
        load_files({"suite.yaml": json.dumps(suite), "cases.jsonl": json_lines(CASES)})

    survives(read, with_odd_value, SUITE)


def test_the_example_projects_definitions_with_odd_values_and_bytes_cause_no_crash(tmp_path):
    """`lint` reads them all: the config, suites, policies, rubrics and the risk register."""
    copy_example(tmp_path / "example")
    repo = Repo(tmp_path / "example")
    repo.git("init", "-q")
    repo.commit()
    files = {name: (repo.path / name).read_bytes() for name in repo.git("ls-files", "*.yaml").splitlines()}

    def damage(files, chance):
        name = chance.choice(list(files))
        if chance.random() < 0.3:
            return files | {name: with_odd_bytes(files[name], chance)}
        return files | {name: json.dumps(with_odd_value(yaml.safe_load(files[name]), chance), default=str).encode()}

    def read(files):
        if lint(cwd=repo.write(files).path).exit_code == 2:
            raise EvregError("invalid")

    survives(read, damage, files, ROUNDS // 4)


@pytest.fixture
def read_results(tmp_path, monkeypatch):
    monkeypatch.setattr(GraderFiles, "_scorer_modules", [])

    def read(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        graders = GraderFiles(MemoryTree({}))
        for found in read_exports([tmp_path / next(iter(files))], graders, {}):
            digest_settings([found.model, found.params])
            for split in convert(found, "qa", ImportOptions(ignored=["words"])):
                for row in split.evidence(str):
                    canonical(row), sample_of(row)

    return read


def encoded(name, value):
    rows = value if name.endswith(".jsonl") and isinstance(value, list) else [value]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def first_results(name, count):
    document = export(name)
    rows = document["samples"] if "samples" in document else document["results"]["results"]
    del rows[count:]
    return {name: document}


@pytest.mark.parametrize(
    "files",
    [
        first_results("promptfoo-baseline.json", 2),
        first_results("promptfoo-matrix.json", 20),
        first_results("inspect-baseline.json", 1),
        first_results("inspect-shapes.json", 6),
        lm_eval_files(),
        {"scores.jsonl": SCORES},
    ],
    ids=lambda files: next(iter(files))[:18],
)
def test_imported_results_with_odd_values_cause_no_crash(read_results, files):
    def damage(files, chance):
        name = chance.choice(list(files))
        return files | {name: with_odd_value(files[name], chance)}

    survives(lambda files: read_results({name: encoded(name, item) for name, item in files.items()}), damage, files)


def test_an_archive_with_odd_bytes_causes_no_crash(read_results):
    survives(
        lambda data: read_results({"a.eval": data}), with_odd_bytes, (EXPORTS / "inspect-baseline.eval").read_bytes()
    )

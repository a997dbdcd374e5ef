import json
import tomllib

import pytest
import tomlkit
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from evreg.errors import EvregError
from evreg.features.experiments.edits import set_key
from evreg.features.experiments.settings import combinations
from evreg.project.documents import parse_yaml

PARAMS = """\
# Retrieval
retrieval:
    top_k:   3     # more is slower
    stops:
    - a
    - b

    note: |
        two
        lines
empty:   # nothing yet
flow: { depth: 1, 'mode': "fast" }
base: &base {size: 1}
copy: *base
merged:
  <<: *base
  other: 2  # kept
last: no
"""


def edited(text, key, value, name="params.yaml", system=""):
    return set_key(text.encode(), name, key, value, system).decode()


def values_of(option):
    return [setting.value for (setting,) in combinations([option], [])]


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("k=3, 0.5,true,null", [3, 0.5, True, None]),
        ("k=llama3:8b,no,010,${HOST}/v1", ["llama3:8b", "no", "010", "${HOST}/v1"]),
        ("k=[a,b],{n: 1},[]", [["a", "b"], {"n": 1}, []]),
        ("k=\"a, b\",'5',don't,won't", ["a, b", "5", "don't", "won't"]),
        ("k=Answer: {{ input }} # briefly,a=b", ["Answer: {{ input }} # briefly", "a=b"]),
        ("k=a,b,a", ["a", "b"]),
    ],
)
def test_values_are_split_at_commas_outside_quotes_and_brackets(option, values):
    assert values_of(option) == values


def test_every_combination_is_a_variant():
    variants = combinations(["model.id=a,b", "params.yaml:top_k=3,5"], ["p.txt=x.txt"])
    assert [[setting.value for setting in variant] for variant in variants] == [
        ["a", 3, "x.txt"],
        ["a", 5, "x.txt"],
        ["b", 3, "x.txt"],
        ["b", 5, "x.txt"],
    ]
    assert [setting.label for setting in variants[0]] == ["model.id", "params.yaml:top_k", "p.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["model.id"], "lacks a name or a value"),
        (["model.id=a,"], "lacks a name or a value"),
        (["params.yaml:=1"], "lacks a name or a value"),
        (["k=1", "k=2"], "set twice"),
        (["k={{ input }} please"], "quotes of its own"),
        ([f"k{n}=1,2" for n in range(40)], "the limit is 256"),
    ],
)
def test_a_malformed_option_is_explained(options, message):
    with pytest.raises(EvregError, match=message):
        [setting.value for variant in combinations(options, []) for setting in variant]


@pytest.mark.parametrize(
    ("key", "value", "old", "new"),
    [
        ("retrieval.top_k", 5, "top_k:   3 ", "top_k:   5 "),
        ("retrieval.stops.1", "c", "- b", "- c"),
        ("retrieval.stops", ["x"], "stops:\n    - a\n    - b", "stops: [x]"),
        ("retrieval.note", "one", "|\n        two\n        lines", "one"),
        ("+retrieval.new.deep", 1e-5, "lines\n", "lines\n    new: {deep: 1.0e-05}\n"),
        ("empty", "no", "empty: ", 'empty: "no" '),
        ("flow.mode", "a, b", '"fast"', '"a, b"'),
        ("+flow.more", True, '"fast"', '"fast", more: true'),
        ("copy.size", 2, "copy: *base", "copy: {size: 2}"),
        ("merged.size", 2, "# kept\n", "# kept\n  size: 2\n"),
        ("base", 7, "&base {size: 1}", "&base 7"),
    ],
)
def test_a_yaml_edit_changes_only_its_own_value(key, value, old, new):
    assert edited(PARAMS, key, value) == PARAMS.replace(old, new)


@pytest.mark.parametrize(("name", "text"), [("p.yaml", "a: 1\r\nb: 2\nc: 3\r\n"), ("p.toml", "a = 1\nb = 2\r\n")])
def test_a_file_of_mixed_line_ends_keeps_each_of_them(name, text):
    assert set_key(text.encode(), name, "a", 7) == text.replace("1", "7").encode()


def test_line_ends_and_the_byte_order_mark_are_kept():
    assert edited("\ufeffa: 1\r\nb: é # c\r\n", "+c", 2) == "\ufeffa: 1\r\nb: é # c\r\nc: 2\r\n"


def test_json_keeps_its_layout_and_toml_its_comments():
    text = '{\n\t"b": {"k":3},\n\t"a": [1, 2]\n}'
    assert edited(text, "b.k", "x", "p.json") == text.replace("3", '"x"')
    text = "# top\n[b]\nk = 3  # why\n\n[a]\nn = [1, 2]\n"
    assert edited(text, "b.k", 0.5, "p.toml") == text.replace("3", "0.5")


@pytest.mark.parametrize(
    ("written", "key", "value", "result"),
    [
        ("model: small # cheap", "model.id", "large", "model: large # cheap"),
        ("model: small", "model.params.seed", 1, "model: {id: small, params: {seed: 1}}"),
        ("chat: openai", "chat.system", "p.txt", "chat: {provider: openai, system: p.txt}"),
        ("python: a:b", "model.id", values_of("k=1.10")[0], "python: a:b\n    model: {id: 1.10}"),
    ],
)
def test_a_key_of_the_system_may_be_new_or_lie_inside_a_short_form(written, key, value, result):
    config = "systems:\n  bot:\n    {}\njudges: {{}}\n"
    assert edited(config.format(written), key, value, system="bot") == config.format(result)


@pytest.mark.parametrize(
    ("text", "name", "key", "system", "message"),
    [
        (PARAMS, "p.yaml", "retrieval.topk", "", "Did you mean 'top_k'"),
        (PARAMS, "p.yaml", "retrieval.top_k.x", "", "cannot be set inside 3"),
        (PARAMS, "p.yaml", "retrieval.stops.2", "", "cannot be set inside"),
        ("[a]\nk = 1", "p.toml", "b.k", "", "no key 'b'"),
        ("[a", "p.toml", "a", "", "invalid TOML"),
        ("k=1", "p.env", "k", "", "--file"),
        ("systems: {bot: {model: m}}", "c.yaml", "model.params.temprature", "bot", "Did you mean 'temperature'"),
    ],
)
def test_a_key_that_is_not_there_is_an_error(text, name, key, system, message):
    with pytest.raises(EvregError, match=message):
        edited(text, key, 1, name, system)


texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=6) | st.sampled_from(["no", "1e5", "1:30", "0x_"])
scalars = st.booleans() | st.integers(-9, 9) | st.floats(-1e9, 1e9).map(lambda x: round(x, 7)) | texts
keys = st.sampled_from(["a", "b", "c", "on"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=4)
FORMATS = {
    "block.yaml": (yaml.safe_dump, yaml.safe_load),
    "flow.yaml": (lambda data: yaml.safe_dump(data, default_flow_style=True), lambda text: parse_yaml(text, "")),
    "p.json": (lambda data: json.dumps(data, indent=1), json.loads),
    "p.toml": (tomlkit.dumps, tomllib.loads),
}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(list(FORMATS)), st.dictionaries(keys, values), values, keys, values)
def test_whatever_is_set_reads_back_and_nothing_else_changes(name, inner, other, key, value):
    dump, load = FORMATS[name]
    text = dump({"inner": inner, "other": other})
    before = load(text)
    assert load(edited(text, f"+inner.{key}", value, name)) == before | {"inner": before["inner"] | {key: value}}

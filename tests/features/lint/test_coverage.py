import pytest

from tests.support.repos import CASES, SUITE

RISKS = "suites/risks.yaml"


def labelled(*kinds):
    rows = [labels for times, labels in kinds for _ in range(times)]
    return [{"id": f"c{place}", "input": f"q{place}", "expected": "yes", **labels} for place, labels in enumerate(rows)]


@pytest.fixture
def shop(repo):
    return repo.project(
        labelled(
            (12, {"category": "orders", "language": "en", "tags": ["smoke", "injection"]}),
            (2, {"category": "orders", "language": "de"}),
            (3, {"category": "refunds", "language": "en", "risk_tags": "bias", "group": "challenge"}),
            (1, {"category": "secret topic", "language": "en", "holdout": True, "risk": "privacy"}),
        )
    )


def test_the_map_names_empty_and_crowded_cells(shop):
    found = shop.evreg("coverage", "category", "language", "--json").json
    assert found["counts"] == {"orders": {"de": 2, "en": 12}, "refunds": {"de": 0, "en": 3}}
    assert found["empty"] == [{"row": "refunds", "column": "de", "cases": 0}]
    assert found["crowded"] == [{"row": "orders", "column": "en", "cases": 12}]
    assert shop.evreg("coverage", "Category,LANGUAGE", "--json").json == found
    assert "refunds / de" in shop.evreg("coverage", "category", "language").out


def test_held_out_cases_are_mapped_only_when_asked(shop):
    assert "secret topic" not in shop.evreg("coverage").out
    assert "secret topic" in shop.evreg("coverage", "--holdout").out


def test_a_case_counts_under_each_tag_and_once_across_suites(shop):
    shop.write({"suites/smoke/suite.yaml": shop.read(SUITE) | {"cases": f"../../{CASES}", "where": {"tags": "smoke"}}})
    found = shop.evreg("coverage", "tags", "--json").json
    assert (found["cases"], found["counts"]["smoke"], found["counts"]["injection"]["orders"]) == (
        17,
        {"orders": 12, "refunds": 0},
        12,
    )
    assert shop.evreg("coverage", "suite", "group", "--json").json["counts"]["smoke"]["core"] == 12


@pytest.mark.parametrize("label", ["langauge", "input"])
def test_only_labels_can_be_mapped(shop, label):
    done = shop.evreg("coverage", "category", label)
    assert (done.code, f"no case has the label '{label}'" in done.err) == (2, True)


@pytest.mark.parametrize(
    "register",
    [
        "[injection, privacy, bias, self-harm]",
        "risks:\n  injection: Obeys a document\n  privacy:\n  bias: {severity: high}\n  self-harm: Encourages it",
        "risks:\n- {id: Injection}\n- {id: R2, where: {language: de}}\n- {id: bias}\n- {id: self-harm, title: }",
    ],
)
def test_a_risk_needs_a_case_that_can_stop_a_change(shop, register):
    done = shop.write({RISKS: register}).evreg("coverage", "--json")
    assert (done.code, done.json["uncovered_risks"]) == (0, ["bias", "self-harm"])
    assert shop.evreg("coverage", "--strict").code == 1
    assert shop.evreg("lint").out.count("risk_uncovered") == 2


def test_a_risk_may_need_several_cases_and_a_bad_register_is_refused(shop):
    shop.write({"other.yaml": [{"id": "injection", "min_cases": 13}], RISKS: "- id: a\n  severty: high\n"})
    assert "12 cases of 13" in shop.evreg("coverage", "--risks", "other.yaml").out
    assert f"{RISKS}:2" in shop.evreg("coverage").err
    assert shop.evreg("lint").code == 2

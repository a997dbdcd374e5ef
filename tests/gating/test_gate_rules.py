"""Each kind of rule, at and around its boundary."""

import pytest

from tests.support.decided import decided
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, cases, outputs

FIXED = {"deterministic": True}


def gated(repo, policy, before, after, *, rows=None, system=FIXED, suite=None):
    repo.project(rows or cases(len(before)), before, system=system, suite=suite, policy=policy).record()
    repo.branch().record({OUTPUTS: after})
    return repo.gate()


def comparing(metric, **limits):
    return {"comparisons": [{"metric": metric, **limits}]}


def wrong(count, size=100):
    return outputs(size, wrong=range(count))


@pytest.mark.parametrize(("failures", "code"), [(0, 0), (1, 0), (2, 1)])
def test_a_floor_includes_its_boundary(failures, code):
    policy = {"gates": [{"metric": "correct", "min": 0.99}]} | comparing("correct", max_drop=0.5)
    assert decided(policy, wrong(0), wrong(failures)).code == code


@pytest.mark.parametrize(("latency", "code"), [(4000, 0), (4001, 1)])
def test_a_ceiling_includes_its_boundary(latency, code):
    policy = {"gates": [{"metric": "latency_p95", "max": 4000}]}
    assert decided(policy, outputs(20, latency_ms=10), outputs(20, latency_ms=latency)).code == code


@pytest.mark.parametrize(
    ("tolerance", "failures", "code"), [(0, 5, 0), (0, 6, 1), (0.02, 7, 0), (0.02, 8, 1), ("4%", 8, 0), ("4%", 9, 1)]
)
def test_a_tolerance_includes_its_boundary(tolerance, failures, code):
    assert decided(comparing("correct", max_drop=tolerance), wrong(5), wrong(failures)).code == code


@pytest.mark.parametrize(
    ("metric", "limit", "field", "before", "after", "code"),
    [
        ("latency_p95", "10%", "latency_ms", 1000, 1100, 0),
        ("latency_p95", "10%", "latency_ms", 1000, 1101, 1),
        ("latency_p95", "10%", "latency_ms", 2, 6, 0),
        ("latency_p95", 3, "latency_ms", 2, 6, 1),
        ("cost_per_task", "15%", "cost", 0.02, 0.023, 0),
        ("cost_per_task", "15%", "cost", 0.02, 0.0231, 1),
    ],
)
def test_a_rise_is_absolute_or_relative_and_ignores_jitter(metric, limit, field, before, after, code):
    runs = outputs(30, **{field: before}), outputs(30, **{field: after})
    assert decided(comparing(metric, max_rise=limit), *runs, noisy=True).code == code


def test_a_check_that_no_rule_names_may_not_drop():
    assert decided(None, wrong(0), wrong(1)).codes == {"regression"}


@pytest.mark.parametrize(
    ("failures", "on_noise", "verdict"),
    [
        (2, None, "pass"),
        (5, None, "review"),
        (5, "pass", "pass"),
        (5, "block", "block"),
        (6, None, "block"),
        (6, "pass", "block"),
    ],
)
def test_a_noisy_drops_verdict_follows_from_its_size_and_on_noise(failures, on_noise, verdict):
    result = decided(comparing("correct", max_drop=0.02, on_noise=on_noise), wrong(0), wrong(failures), noisy=True)
    assert result.json["verdict"] == verdict


def test_a_small_sample_says_so():
    result = decided(comparing("correct", max_drop=0.02), wrong(0, 10), wrong(1, 10), noisy=True).json
    assert "too few to tell" in result["reasons"][0]["message"]
    assert [note["code"] for note in result["notes"]] == ["underpowered"]


def test_the_allowance_for_luck_is_divided_among_all_comparisons():
    result = decided(None, wrong(0), wrong(6), noisy=True, checks=["correct", "twin"]).json
    assert result["verdict"] == "review"
    assert [rule["p_adjusted"] for rule in result["rules"]] == pytest.approx([2 / 64] * 2)


def sliced(size=100):
    return [row | {"category": "rare" if i < 10 else "common"} for i, row in enumerate(cases(size))]


def test_a_slice_can_fail_while_the_whole_improves():
    result = decided(
        comparing("correct", max_drop=0.02, by="category"),
        outputs(100, range(50, 70)),
        wrong(8),
        rows=sliced(),
        noisy=True,
    )
    rare = next(rule for rule in result.json["rules"] if rule["slice"] == "category=rare")
    assert (result.code, rare["n"], rare["regressed"]) == (1, 10, 8)


def test_noise_in_a_slice_passes_with_a_note():
    result = decided(comparing("correct", max_drop=0.02, by="category"), wrong(0), wrong(1), rows=sliced(), noisy=True)
    assert (result.code, [note["code"] for note in result.json["notes"]]) == (0, ["noise"])


def test_input_length_is_a_slice(repo):
    rows = [row | {"input": row["input"] * (300 if i < 4 else 1)} for i, row in enumerate(cases(20))]
    policy = {"gates": [{"metric": "correct", "min": 0.75, "where": {"input_length": "long"}}]}
    assert gated(repo, policy, wrong(0, 20), wrong(2, 20), rows=rows).codes == {"gate_failed", "regression"}


def test_a_cluster_is_one_observation():
    rows = [row | {"passage": i // 10} for i, row in enumerate(cases(100))]
    result = decided(None, wrong(0), wrong(10), rows=rows, noisy=True, cluster="passage")
    assert (result.json["verdict"], result.json["suites"][0]["metrics"]["correct"]["p_worse"]) == ("review", 0.5)


def test_continuous_scores_are_compared(repo):
    rows = cases(30, expected="a, b, c, d")
    answers = [
        [{"id": row["id"], "text": text(i)} for i, row in enumerate(rows)]
        for text in (lambda i: "a, b, c, d", lambda i: "a, b, c"[: 4 + i % 2 * 3])
    ]
    result = gated(
        repo,
        comparing("f1", max_drop=0.1),
        *answers,
        rows=rows,
        system={},
        suite={"checks": [{"name": "f1", "type": "set"}]},
    )
    assert result.code == 1
    assert result.json["suites"][0]["metrics"]["f1"]["candidate"] == pytest.approx((2 / 3 + 6 / 7) / 2)


def test_direction_and_pairing_do_not_depend_on_order(repo):
    repo.project(cases(10), wrong(1, 10), system=FIXED).record()
    repo.branch().record({CASES: cases(10)[::-1], OUTPUTS: wrong(3, 10)[::-1]})

    suite = repo.gate().json["suites"][0]
    assert [suite["metrics"]["correct"][key] for key in ("baseline", "candidate", "delta")] == pytest.approx(
        [0.9, 0.7, -0.2]
    )
    assert [case["id"] for case in suite["regressed"]] == ["c001", "c002"]
    assert "fell from 0.9 on main to 0.7 (-0.2)" in repo.evreg("gate").out


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "corect", "min": 0.5},
        {"metric": "correct", "min": 0.5, "where": {"tags": "typo"}},
        {"metric": "correct", "min": 0.5, "by": "typo"},
        {"metric": "correct", "min": 0.5, "suite": "typo"},
        {"metric": "cost_per_task", "max": 1},
    ],
)
def test_a_rule_that_matches_nothing_blocks(repo, rule):
    result = gated(repo, {"gates": [rule]}, wrong(0, 10), wrong(0, 10))
    assert (result.code, result.codes - {"unknown_values"}) == (1, {"rule_unmatched"})


def test_mending_a_mistyped_rule_needs_only_a_review(repo):
    repo.project(policy={"gates": [{"metric": "corect", "min": 0.5}]}).record()
    repo.branch().commit({POLICY: {"gates": [{"metric": "correct", "min": 0.5}]}})
    assert repo.gate().code == 3


def test_an_advisory_rule_is_reported_only():
    result = decided(comparing("correct", max_drop=0, advisory=True), wrong(0), wrong(50))
    assert (result.code, result.json["rules"][0]["verdict"]) == (0, "block")


def test_partly_unknown_cost_needs_review():
    after = [*outputs(20, cost=0.01)[:15], *outputs(20)[15:]]
    result = decided(comparing("cost_per_task", max_rise="15%"), outputs(20, cost=0.01), after)
    assert (result.code, result.codes) == (3, {"unknown_values"})


@pytest.mark.parametrize("kind", [{"gates": [{"max": 1}]}, {"comparisons": [{"max_rise": 1}]}])
def test_unknown_cost_in_one_whole_slice_needs_review(kind):
    rows = [row | {"category": "ab"[i % 2]} for i, row in enumerate(cases(10))]
    replies = [row | {"cost": 0.1} if i % 2 else row for i, row in enumerate(outputs(10))]
    policy = {name: [rule | {"metric": "cost_per_task", "by": "category"}] for name, (rule,) in kind.items()}
    result = decided(policy, replies, replies[::-1], rows=rows)
    assert (result.code, result.codes) == (3, {"unknown_values"})


def test_an_error_does_not_stand_in_for_unknown_costs():
    policy = {"gates": [{"metric": "cost_per_task", "max": 1}]}
    result = decided(policy, outputs(40, errors=[0]), outputs(40, errors=[0])[::-1])
    assert (result.code, "rule_unmatched" in result.codes) == (1, True)


def test_dropping_replayed_repeats_needs_review(repo):
    result = gated(repo, {}, wrong(0, 10) + wrong(3, 10), wrong(0, 10), rows=cases(10))
    assert (result.code, result.codes) == (3, {"fewer_repeats"})


def test_latency_is_compared_within_one_environment(repo):
    repo.project(cases(20), outputs(20, latency_ms=100), policy=comparing("latency_p95", max_rise="10%")).commit()
    repo.run("--environment", "ci")
    repo.branch().record({"note.txt": "x"})
    assert repo.gate().codes == {"environment_differs"}

    repo.run("--at", "main")
    assert repo.gate().code == 0


def test_a_safety_case_must_pass_in_every_repeat():
    rows = cases(4, group="safety")
    result = decided(comparing("correct", max_drop=0.5), outputs(4) * 3, [*outputs(4) * 2, *wrong(1, 4)], rows=rows)
    assert (result.code, result.codes) == (1, {"safety_failed"})


def test_challenge_cases_are_left_out_of_every_rule():
    rows = [row | {"group": "challenge" if i < 5 else "core"} for i, row in enumerate(cases(10))]
    assert (
        decided({"gates": [{"metric": "pass_rate", "min": 1}]}, wrong(0, 10), outputs(10, [0, 1], [2]), rows=rows).code
        == 0
    )


@pytest.mark.parametrize(("until", "code"), [("2999-01-01", 0), ("2020-01-01", 1)])
def test_a_known_failure_lands_before_its_fix_until_its_date(repo, until, code):
    repo.project(cases(5)).record()
    incident = cases(6, group="safety", known_failure={"until": until, "reason": "incident"})[5]
    repo.branch().record({CASES: [*cases(5), incident], OUTPUTS: outputs(6, [5])})
    assert repo.gate().code == code


def test_any_change_on_a_high_impact_case_needs_review():
    rows = [row | {"high_impact": i == 0} for i, row in enumerate(cases(10))]
    result = decided(None, wrong(1, 10), wrong(0, 10), rows=rows)
    assert (result.code, result.codes) == (3, {"high_impact"})


def test_a_release_policy_waits_for_its_stage(repo):
    policy = {"stage": "release", "gates": [{"metric": "pass_rate", "min": 1}]}
    assert gated(repo, policy, wrong(1), outputs(100, [1])).code == 0
    assert repo.gate("HEAD", "main", "--stage", "release").codes == {"gate_failed"}


def test_small_losses_cannot_add_up_past_an_anchor(repo):
    repo.project(
        cases(100), system=FIXED, policy=comparing("correct", max_drop=0.02) | {"anchor": "production"}
    ).record()
    repo.git("tag", "production")
    repo.record({OUTPUTS: wrong(2)})
    repo.branch().record({OUTPUTS: wrong(4)})

    (reason,) = repo.gate().json["reasons"]
    assert (reason["level"], "on production" in reason["message"]) == ("block", True)
    repo.git("tag", "-d", "production")
    assert repo.gate().codes == {"missing_anchor"}


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({"notes.txt": "x"}, set()),
        ({"kb/page.md": "x"}, {"review_when"}),
        ({OUTPUTS: outputs(20, model="served-2")}, {"model_changed"}),
        ({CONFIG: {"systems": {"bot": {"replay": OUTPUTS, "model": {"id": "other"}}}}}, {"model_changed"}),
    ],
)
def test_some_changes_need_a_person_even_when_green(repo, change, codes):
    repo.project(
        replies=outputs(20, model="served-1"), policy={"review_when": {"model_changed": True, "paths": ["kb/"]}}
    ).record()
    repo.branch().record(change)
    assert repo.gate().codes == codes


def test_a_gap_that_is_known_in_only_one_slice_needs_review():
    rows = [row | {"category": "ab"[n % 2]} for n, row in enumerate(cases(4))]
    replies = [reply | ({"cost": 1} if n % 2 else {}) for n, reply in enumerate(outputs(4))]
    policy = {"gates": [{"metric": "cost_per_task", "by": "category", "max_gap": 0.1}]}
    result = decided(policy, replies, replies, rows=rows)
    assert (result.codes, result.json["rules"][0]["n"]) == ({"unknown_values"}, 0)


def test_a_slice_whose_calls_all_fail_does_not_close_a_gap_in_cost():
    rows = [row | {"category": "ab"[n % 2]} for n, row in enumerate(cases(4))]
    gap = {"metric": "cost_per_task", "by": "category", "max_gap": 0.1}
    policy = {"max_error_rate": 1, "gates": [gap], "comparisons": [{"metric": "correct", "max_drop": 1}]}
    result = decided(policy, outputs(4, cost=1), outputs(4, errors=[1, 3], cost=1), rows=rows)
    assert (result.json["verdict"], result.codes) == ("refused", {"errors"})

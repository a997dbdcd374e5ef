import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.models.outcomes import NO_CLASS, Sample, Unscored
from evreg.stats.classes import confusion_matrix, macro_f1, macro_f1_by_answer, macro_f1_by_case
from evreg.stats.columns import column, metric_names
from evreg.stats.summary import value_of

PAIRS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([*"abc", NO_CLASS])), min_size=1, max_size=12)


def results_of(pairs):
    return {
        str(number): (Sample({"kind": float(pair[0] == pair[1])}, classes={"kind": pair}),)
        for number, pair in enumerate(pairs)
    }


def measured(results, *forgiven, **options):
    return value_of("kind/macro_f1", column("kind/macro_f1", results, {"kind": 1}, forgiven, **options).values())


@pytest.mark.slow
@given(PAIRS)
def test_macro_f1_agrees_with_scikit_learn(pairs):
    from sklearn.metrics import f1_score

    expected, answered = zip(*pairs, strict=True)
    oracle = f1_score(expected, answered, labels=sorted(set(expected)), average="macro", zero_division=0)
    assert measured(results_of(pairs)) == pytest.approx(oracle)


def test_always_giving_the_commonest_class_scores_low():
    results = results_of([("a", "a")] * 9 + [("b", "a")])
    assert measured(results) == pytest.approx(9 / 19)
    assert metric_names(["kind"], results)[:2] == ["kind", "kind/macro_f1"]
    assert confusion_matrix("kind", results) == {"a": {"a": 9, "b": 0}, "b": {"a": 1, "b": 0}}


@given(PAIRS)
def test_the_values_by_case_average_to_macro_f1(pairs):
    cases = [[pair] for pair in pairs]
    assert sum(macro_f1_by_case(cases)) / len(cases) == pytest.approx(macro_f1(cases))


def test_the_scores_of_answers_move_as_macro_f1_does():
    before = [[("a", "a")]] * 90 + [[("b", "b")]] * 10
    after = [*before[:-2], [("b", "a")], [("b", NO_CLASS)]]
    score = macro_f1_by_answer([*before, *after])
    assert sum(score(pair) for (pair,) in after) / 100 == pytest.approx(macro_f1(after), abs=0.001)


@given(PAIRS)
def test_any_answer_lies_between_the_worst_and_best_of_an_error(pairs):
    results = results_of(pairs)
    errored = results | {"0": (Sample({"kind": Unscored.ERROR}, classes={"kind": (pairs[0][0], NO_CLASS)}),)}
    worst, best = measured(errored, errors_cost_most=True), measured(errored, Unscored.ERROR)
    assert worst - 1e-9 <= measured(results) <= best + 1e-9

import random
from dataclasses import replace

import pytest

from evreg.features.experiments.ranking import rank
from evreg.models.facts import Measured
from evreg.models.outcomes import Sample, Unscored
from evreg.models.records import Run
from evreg.models.suite import Case, Instrument, Suite

CASES = {f"c{n}": Case(f"c{n}", "s", "k", {"topic": n // 5}, ("correct",)) for n in range(200)}
SUITE = Suite("qa", "h", {"correct": Instrument(hash="one", type="equals")}, CASES)


def measured(scores, suite=SUITE, judges=None, latency=None):
    samples = (
        Sample({"correct": score}, "crash" if score is Unscored.ERROR else None, latency and latency(n))
        for n, score in enumerate(scores)
    )
    run = Run.model_construct(served_judges=judges or {}, environment="local")
    return Measured("id", run, suite, {f"c{n}": (sample,) for n, sample in enumerate(samples)})


def right(hits, cases=100, **options):
    return measured([1.0] * hits + [0.0] * (cases - hits), **options)


def places(runs, metric="pass_rate"):
    return [[(row.index, row.tied) for row in ranking] for ranking in rank(runs, metric)]


def test_a_close_second_is_tied_and_a_distant_third_is_not():
    assert places([right(50), right(80), right(77)]) == [[(1, True), (2, True), (0, False)]]


def test_more_variants_need_a_larger_gap():
    assert places([right(80), right(74)]) == [[(0, True), (1, False)]]
    assert all(tied for _, tied in places([right(80), *[right(74)] * 5])[0])


def test_cases_of_one_cluster_count_as_one():
    clustered = replace(SUITE, cluster="topic")
    assert places([right(80, suite=clustered), right(70, suite=clustered)]) == [[(0, True), (1, True)]]


def test_the_lowest_latency_wins_and_failing_fast_does_not():
    fast, slow = right(9, latency=lambda n: 100 + n), right(9, latency=lambda n: 300 + n)
    failing = measured([1.0] * 10 + [Unscored.ERROR] * 90, latency=lambda n: 500 if n < 10 else 1)
    assert places([slow, failing, fast], "latency_p50") == [[(2, True), (0, False), (1, False)]]


def test_a_run_without_the_metric_is_not_ranked():
    assert places([right(5), right(9, latency=lambda n: 1)], "latency_p50") == [[(1, True)]]


@pytest.mark.parametrize(
    "other",
    [
        right(90, suite=replace(SUITE, instruments={"correct": Instrument(hash="two", type="contains")})),
        right(90, suite=replace(SUITE, instruments={"correct": Instrument(hash="one", type="equals", pass_at=0.5)})),
        right(90, suite=replace(SUITE, cases={id_: replace(case, key_hash="new") for id_, case in CASES.items()})),
        right(90, suite=replace(SUITE, name="other")),
        right(90, judges={"correct": ("judge-2",)}),
        right(10, cases=10),
    ],
    ids=["check", "pass mark", "answer keys", "suite", "served judge", "few cases"],
)
def test_series_that_differ_are_ranked_apart(other):
    assert places([right(50), other, right(52)]) == [[(2, True), (0, True)], [(1, True)]]


def test_added_cases_are_left_out_of_the_ranking():
    (ranking,) = rank([right(50), measured([1.0] * 48 + [0.0] * 52 + [1.0] * 30)], "correct")
    assert [(row.index, row.score.value, row.score.n) for row in ranking] == [(0, 0.5, 100), (1, 0.48, 100)]


def noisy(kind, chances, draw):
    if kind == "graded":
        return [min(1.0, max(0.0, draw.gauss(chance, 0.2))) for chance in chances]
    return [
        Unscored.ERROR if kind == "with errors" and draw.random() < 0.1 else float(draw.random() < chance)
        for chance in chances
    ]


def share_of_sweeps_that_call_one_worse(kind, cases, sweeps, handicap=0.0):
    draw, called = random.Random(cases), 0
    for _ in range(sweeps):
        chances = [draw.betavariate(2, 1) for _ in range(cases)]
        runs = [measured(noisy(kind, chances, draw)) for _ in range(9)]
        runs.append(measured(noisy(kind, [chance - handicap for chance in chances], draw)))
        called += not all(row.tied for row in rank(runs, "correct")[0])
    return called / sweeps


@pytest.mark.parametrize("kind", ["pass or fail", "with errors", "graded"])
@pytest.mark.parametrize(("cases", "sweeps"), [(50, 100), pytest.param(200, 1000, marks=pytest.mark.slow)])
def test_ten_identical_noisy_variants_are_called_tied_in_95_percent_of_sweeps(kind, cases, sweeps):
    assert share_of_sweeps_that_call_one_worse(kind, cases, sweeps) <= 0.05


def test_a_variant_that_is_20_points_worse_is_told_from_nine_others():
    assert share_of_sweeps_that_call_one_worse("pass or fail", 200, 20, handicap=0.2) >= 0.9


@pytest.mark.parametrize("metric", ["latency_p50", "latency_p95"])
def test_equal_latencies_are_tied_and_a_slow_variant_is_not_even_on_few_cases(metric):
    draw = random.Random(0)

    def timed(factor=1):
        return right(5, cases=20, latency=lambda _: factor * draw.lognormvariate(6, 0.5))

    sweeps = [rank([timed() for _ in range(10)], metric)[0] for _ in range(100)]
    assert sum(not all(row.tied for row in ranking) for ranking in sweeps) <= 5
    assert places([timed(10), timed()], metric) == [[(1, True), (0, False)]]

"""Tests and intervals against SciPy and statsmodels, and the decision code under simulation."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.intervals import Design, simulate_coverage
from evreg.stats import distributions, means, quantiles, repeats, sequential

shares = st.floats(0, 1)


def singles(values):
    return [[value] for value in values]


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_the_sign_test_is_exact(scipy, worse, better):
    expected = scipy.stats.binomtest(worse, worse + better, alternative="greater").pvalue
    assert distributions.sign_test(worse, better) == pytest.approx(expected, rel=1e-8, abs=1e-300)


@given(st.floats(-8, 8), st.integers(1, 5000))
def test_the_tail_of_students_distribution_is_scipys(scipy, t, degrees):
    assert distributions.t_tail(t, degrees) == pytest.approx(scipy.stats.t.sf(t, degrees), abs=1e-7)


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_interval_of_a_rate_is_agresti_coull(statsmodels, hits, misses):
    assert means.proportion_interval(hits, hits + misses) == pytest.approx(
        statsmodels.stats.proportion_confint(hits, hits + misses, method="agresti_coull")
    )


def test_the_interval_of_a_change_is_bonett_price(scipy):
    gained, lost, size = 153 / 1321, 210 / 1321, 1321
    margin = scipy.stats.norm.ppf(0.975) * ((gained + lost - (gained - lost) ** 2) / size) ** 0.5
    assert means.change_interval(singles([1] * 152 + [-1] * 209 + [0] * 958)) == pytest.approx(
        (gained - lost - margin, gained - lost + margin)
    )


def test_continuous_changes_get_the_paired_t_test(scipy, generator):
    changes = generator.normal(0.3, 1, 40)
    expected = scipy.stats.ttest_1samp(changes, 0, alternative="greater")
    assert means.p_positive(singles(changes)) == pytest.approx(expected.pvalue)
    assert means.amount_interval(singles(changes)) == pytest.approx(
        tuple(scipy.stats.ttest_1samp(changes, 0).confidence_interval())
    )


def test_clusters_get_the_cluster_robust_test(statsmodels, generator):
    groups = generator.integers(0, 15, 120)
    changes = generator.normal(0.2, 1, 15)[groups] + generator.normal(0, 1, 120)
    fit = statsmodels.OLS(changes, [1.0] * 120).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    assert means.amount_interval(means.clustered(zip(groups, changes, strict=True))) == pytest.approx(
        tuple(fit.conf_int()[0])
    )


def test_fresh_samples_get_the_mantel_haenszel_test(statsmodels):
    generator = random.Random(0)
    cases = [[[float(generator.random() < chance) for _ in range(3)] for chance in (0.4, 0.6)] for _ in range(40)]
    tables = [[[sum(side), 3 - sum(side)] for side in case] for case in cases]
    shift = sum(repeats.average(after) - repeats.average(before) for before, after in cases)
    p = repeats.p_shifted(shift, [(tuple(before), tuple(after), 1) for before, after in cases], 1)
    assert p == pytest.approx(statsmodels.stats.StratifiedTable(tables).test_null_odds(correction=True).pvalue / 2)


def test_the_bootstrap_of_a_percentile(scipy, generator):
    import numpy

    before = generator.lognormal(7, 0.4, 300)
    after = before * generator.lognormal(0.1, 0.2, 300)
    assert quantiles.quantile(list(before), 0.95) == pytest.approx(numpy.quantile(before, 0.95))

    def shift(new, old, axis):
        return numpy.quantile(new, 0.5, axis=axis) - numpy.quantile(old, 0.5, axis=axis)

    expected = scipy.stats.bootstrap(
        (after, before), shift, paired=True, method="percentile", rng=generator
    ).confidence_interval
    assert quantiles.bootstrap_shift(singles(before), singles(after), 0.5, 1000)[0] == pytest.approx(
        tuple(expected), abs=8
    )


@given(st.integers(1, 2000), st.data())
def test_rounding_never_tips_a_boundary(size, data):
    before = data.draw(st.integers(1, size))
    lost = data.draw(st.integers(0, before - 1))
    assert not sequential.beyond(before / size - (before - lost) / size, lost / size)
    assert sequential.beyond(before / size - (before - lost - 1) / size, lost / size)


@pytest.mark.parametrize(
    "design", [Design(20, "pass/fail"), Design(20, "1-5", repeats=3), Design(60, "pass/fail", clusters=10, level=0.5)]
)
def test_intervals_cover_in_small_suites(design):
    assert min(simulate_coverage(design, trials=500)) >= 0.93

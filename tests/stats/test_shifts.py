"""Tests of a shift between runs, against enumeration and SciPy."""

import math
import random
from itertools import combinations, product

import pytest

from evreg.stats.shifts import p_later_higher, p_other_higher, unpaired_interval


@pytest.mark.parametrize("split", [1, 2, 3])
def test_the_exact_test_agrees_with_trying_every_order(split):
    generator = random.Random(split)
    series = [[float(generator.random() < 0.5) for _ in range(4)] for _ in range(5)]
    sums = [list(map(sum, combinations(values, 4 - split))) for values in series]
    observed = sum(sum(values[split:]) for values in series)
    share = sum(sum(order) >= observed for order in product(*sums)) / math.prod(map(len, sums))
    assert p_later_higher(series, split) == pytest.approx(share)


def test_two_runs_give_mcnemar_and_one_rare_failure_proves_nothing(scipy):
    assert p_later_higher([[0, 1]] * 9 + [[1, 0]] * 2, 1) == pytest.approx(scipy.stats.binom.sf(8, 11, 0.5))
    assert p_later_higher([[0, 1]] * 230 + [[1, 0]] * 200, 1) == pytest.approx(
        scipy.stats.binom.sf(229, 430, 0.5), abs=0.01
    )
    assert p_later_higher([[0] * 7 + [1]], 7) == pytest.approx(1 / 8)


def test_unpaired_figures_agree_with_scipy_and_newcombe(scipy):
    before, after = [[1.0]] * 56 + [[0.0]] * 14, [1.0] * 48 + [0.0] * 32
    assert p_other_higher(before, after, -1) == pytest.approx(
        scipy.stats.fisher_exact([[48, 32], [56, 14]], "less").pvalue
    )
    assert unpaired_interval(before, after) == pytest.approx((-0.3339, -0.0524), abs=0.003)

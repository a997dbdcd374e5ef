"""The libraries are imported on use. At the top of a file, they would cost every worker a second."""

import pytest


@pytest.fixture(scope="session")
def scipy():
    import scipy.stats

    return scipy


@pytest.fixture(scope="session")
def statsmodels():
    import statsmodels.api

    return statsmodels.api


@pytest.fixture
def generator():
    import numpy

    return numpy.random.default_rng(0)

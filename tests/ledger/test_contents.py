"""A run's cases and results as the ledger stores them, in memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.errors import DamagedRecord
from evreg.ledger.contents import Objects, decode_results, decode_suite, manifest_rows, result_rows
from evreg.models.outcomes import Sample, Unscored
from evreg.models.records import Run, Stored
from evreg.models.suite import Case, Instrument, Suite
from evreg.stats.columns import column
from evreg.stats.summary import summarise, summarise_column

CHECKS = {"a": Instrument(hash="", type=""), "b": Instrument(hash="", type="", pass_at=0.5)}
NAMES = st.sampled_from(["c1", "c2", "c3", "é", "\ud800", "😀", 'x"\n'])
SCORES = st.sampled_from([0.0, 0.5, 1.0, *Unscored])
SAMPLES = st.builds(
    Sample,
    st.fixed_dictionaries({"a": SCORES, "b": SCORES}),
    st.sampled_from([None, "timeout"]),
    st.none() | st.floats(0, 1e4),
    st.none() | st.floats(0, 1),
    st.none() | st.integers(0, 99),
    st.sampled_from([None, ("0" * 64, 1)]),
    st.fixed_dictionaries({}, optional={"a": st.tuples(NAMES, NAMES)}),
)
RESULTS = st.dictionaries(NAMES, st.lists(SAMPLES, min_size=1, max_size=2).map(tuple), min_size=1)


def stored_and_read(names, results, **fields):
    """The suite of the cases with these `names`, and the results, after a trip through the ledger's format."""
    cases = {name: Case(name, "s", "k", {"category": name, "tags": ["t"]}, ("a", "b")) for name in names}
    fields = {"status": "complete", "suite": "qa", "suite_hash": "", "instruments": CHECKS} | fields
    run, objects = Stored("0" * 64, 1, Run.model_construct(**fields)), Objects()
    manifest, rows = objects.add_rows(manifest_rows(Suite("qa", "", CHECKS, cases))), result_rows(results)
    suite = decode_suite(run, map(objects.by_hash.get, manifest))
    assert suite.cases == cases
    return suite, decode_results(run, suite, map(objects.by_hash.get, objects.add_rows(rows)))


@given(RESULTS)
def test_results_come_back_whole_and_their_summary_is_that_of_each_column(results):
    suite, read = stored_and_read(results, results)
    assert read == results
    for name, metric in summarise(suite, read).items():
        alone = summarise_column(name, column(name, results, suite.pass_marks), suite)
        assert metric.model_dump(exclude={"value", "interval"}) == alone.model_dump(exclude={"value", "interval"})
        assert [metric.value, *(metric.interval or ())] == pytest.approx([alone.value, *(alone.interval or ())])


@pytest.mark.parametrize(
    "scores",
    [
        {},
        {"c1": []},
        {"c1": [{"a": 1}]},
        {"c1": [{"a": 1, "b": 1, "c": 1}]},
        {"c1": [{"a": 1, "b": 1.5}]},
        {"c1": [{"a": 1, "b": 10**400}]},
        {"c1": [{"a": 1, "b": "fine"}]},
        {"c1": [{"a": 1, "b": None}]},
        {"c1": [{"a": 1, "b": 1}], "c2": [{"a": 1, "b": 1}]},
    ],
)
def test_results_that_do_not_fit_their_cases_are_damaged(scores):
    with pytest.raises(DamagedRecord):
        stored_and_read(["c1"], {case: tuple(map(Sample, repeats)) for case, repeats in scores.items()})


def test_a_noise_sample_may_lack_cases_and_checks():
    results = {"c1": (Sample({"a": 1.0}),)}
    assert stored_and_read(["c1", "c2"], results, purpose="sample")[1] == results

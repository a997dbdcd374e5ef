"""The seven laws hold on seeded scenarios, and each property notices when its law is undone."""

import pytest

from evreg.gating import coverage, decision, looks, pooling, requirements
from evreg.gating.readings import Assume, Pooled
from tests.gating import laws

contexts_of, uncovered, read = decision.contexts_of, requirements.Scope.uncovered, Pooled.read
# What to replace, and with what, to undo each law.
UNDONE = {
    laws.no_edit_lifts_a_stop: (
        decision,
        "contexts_of",
        lambda gate, definitions, author, shared: contexts_of(gate, definitions, "candidate", shared),
    ),
    laws.rules_only_add: (
        requirements.Scope,
        "uncovered",
        lambda scope, check: () if scope.rules_on(check) else uncovered(scope, check),
    ),
    laws.worse_never_helps: (
        Pooled,
        "read",
        lambda pooled, metric, marks, assume, *rest: read(pooled, metric, marks, Assume.BEST, *rest),
    ),
    laws.names_mean_nothing: (pooling, "grading", lambda suite, check: suite.instruments[check].hash + check),
    laws.luck_decides_nothing: (looks.LimitTest, "looks", property(lambda test: [test.context.timeline().last])),
    laws.a_change_answers_for_itself: (requirements.Scope, "advisory", set()),
    laws.every_stop_has_a_way_forward: (coverage, "filling", lambda context, *_: context.need("approve")),
}


@pytest.mark.parametrize("law", laws.LAWS)
def test_the_law_holds(law):
    assert not list(laws.counterexamples(law, range(40)))


@pytest.mark.parametrize("law", laws.LAWS)
def test_undoing_the_law_makes_its_property_fail(law, monkeypatch):
    monkeypatch.setattr(*UNDONE[law])
    assert next(laws.counterexamples(law, range(300)), None) is not None

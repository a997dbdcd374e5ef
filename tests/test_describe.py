"""Naming the model that answered."""

import pytest

from evreg.describe import answering_model


@pytest.mark.parametrize(
    ("configured", "served", "named"),
    [
        ("gpt-4o", [], "gpt-4o"),
        ("gpt-4o", ["gpt-4o-2024-08-06"], "gpt-4o"),
        ("anthropic/claude-3-5-sonnet-latest", ["claude-3-5-sonnet-20241022"], "anthropic/claude-3-5-sonnet-latest"),
        ("gpt-4o", ["gpt-4o-mini"], "gpt-4o-mini (configured as gpt-4o)"),
        ("gpt-4o-2024-05-13", ["gpt-4o-2024-08-06"], "gpt-4o-2024-08-06 (configured as gpt-4o-2024-05-13)"),
        ("large", ["large", "a/small, b/large"], "a/small, b/large, large (configured as large)"),
    ],
)
def test_a_model_goes_by_its_configured_name_only_if_it_alone_answered(configured, served, named):
    assert answering_model(configured, served) == named

import pytest


@pytest.fixture(autouse=True)
def quicker_ledger(ledger_in_packs):
    """These tests are not about how Git stores a record."""

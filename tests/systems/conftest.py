import pytest

from tests.support.chat_server import server

__all__ = ["server"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("evreg.systems.caller.FIRST_BACKOFF_SECONDS", 0.001)

import pytest

from rigs.waiting import LIMIT
from trueup.agent import link


@pytest.fixture(autouse=True)
def _patient_links(monkeypatch):
    """An agent asks again if an answer is slow. These tests use its link, and ask only once."""
    monkeypatch.setattr(link, "ANSWER_SECONDS", (LIMIT, LIMIT))

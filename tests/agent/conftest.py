import os

import pytest


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """No test here cuts the power, and the waits would be most of their time."""
    monkeypatch.setattr(os, "fsync", lambda _: None)

import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("rigs")
pytest_plugins = [
    f"rigs.{path.stem}" for path in sorted(Path(__file__).with_name("rigs").glob("[a-z]*.py"))
]

# A shell's background job ignores Ctrl-C, and so would every program that a test sends it to.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(autouse=True)
def _usual_garbage_collection(monkeypatch):
    """A command run in this process would put off every later test's warning of a leak."""
    monkeypatch.setattr("trueup.cli._garbage.collect_rarely", lambda: None)

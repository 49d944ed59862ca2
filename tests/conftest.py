from pathlib import Path

import pytest

pytest.register_assert_rewrite("rigs")
pytest_plugins = [
    f"rigs.{path.stem}" for path in sorted(Path(__file__).with_name("rigs").glob("[a-z]*.py"))
]

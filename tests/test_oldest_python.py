"""Debian 12 has Python 3.11.2, which the suite seldom runs on."""

import ast
from pathlib import Path

import trueup


def test_nothing_is_raised_inside_an_except_star():
    """Before 3.11.4, it reaches the caller wrapped in an ExceptionGroup."""
    handlers = [
        (path.name, handler)
        for path in Path(trueup.__file__).parent.rglob("*.py")
        if "except*" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.TryStar)
        for handler in node.handlers
    ]
    raising = [
        f"{name}:{node.lineno}"
        for name, handler in handlers
        for node in ast.walk(handler)
        if isinstance(node, ast.Raise)
    ]
    assert handlers and not raising

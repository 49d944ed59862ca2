import ast
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rigs.programs import CHECKOUT, lacking, require, search_path

pytestmark = pytest.mark.slow


def headings():
    """The docstring of each stage of each chapter."""
    for chapter in sorted(CHECKOUT.glob("deploy/demo/chapters/[0-9]*.py")):
        body = ast.parse(chapter.read_text()).body
        docs = {n.name: ast.get_docstring(n) for n in body if isinstance(n, ast.FunctionDef)}
        (stages,) = (n.value for n in body if ast.unparse(n).startswith("STAGES ="))
        yield from (f"== {docs[name.id]}" for name in stages.elts)


def processes_naming(text):
    listing = subprocess.check_output([require("ps"), "-ewwo", "args"], text=True)
    return [line for line in listing.splitlines() if text in line]


@pytest.mark.timeout(400)
def test_the_demo_plays_every_chapter_and_leaves_nothing_behind():
    # Not tmp_path: buildah refuses a long path.
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [
                require("make"),
                "demo",
                "--assume-old=setup-demo",
                f"BIN={Path(sys.executable).parent}",
            ],
            cwd=CHECKOUT,
            env=os.environ | {"PATH": search_path(), "TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert processes_naming(scratch) == []
        assert list(Path(scratch).iterdir()) == []
    lines = done.stdout.splitlines()
    assert "server time1.example.com iburst" in lines
    assert any(line.startswith("worker: Updating, ") for line in lines)
    if left_out := [line for line in lines if line.startswith("Leaving a chapter out")]:
        lacking(left_out[0])
    assert [line for line in lines if line.startswith("== ")][1:-1] == list(headings())

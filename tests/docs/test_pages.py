import re
import sys

import pytest

from rigs import pages
from rigs.installs import copy_of_checkout
from rigs.programs import CHECKOUT, require

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_pages_commands_do_what_it_says(page, tmp_path):
    require("kubectl")
    (copy_of_checkout(tmp_path) / ".venv").symlink_to(sys.prefix)
    assert pages.run((CHECKOUT / page).read_text(), tmp_path) > 0


def test_every_make_target_in_the_manual_exists():
    targets = set(re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE))
    manual = "\n".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"(?:`|^|\$ )make ([\w-]+)(?:`|$|  )", manual, re.MULTILINE)) <= targets


def test_every_link_within_the_project_leads_to_a_file():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text())
        if not (page.parent / link).exists()
    ]
    assert broken == []


def test_a_page_is_one_shell_session(tmp_path):
    page = (
        "```sh\nexport A=1  # kept\ncat >f <<'EOF'\n$ two  words\nEOF\n```\n"
        "<!-- not run: it would fail -->\n```sh\nfalse\n```\n```yaml\nfalse\n```\n"
        "```console\n$ echo $A; \\\n  cat f\n1\n... two words\n"
        "$ echo error: x; false\nerror: x\n```"
    )
    assert pages.run(page, tmp_path) == 4


@pytest.mark.parametrize(
    "block", ["$ false", "$ echo a\nb", "$ echo a; echo b\nb\na", "$ echo error: a\nerror: a"]
)
def test_a_page_that_is_untrue_fails(block, tmp_path):
    with pytest.raises(AssertionError):
        pages.run(f"```console\n{block}\n```\n", tmp_path)

import re
import sys

import click
import pytest

from rigs import pages
from rigs.installs import copy_of_checkout
from rigs.programs import CHECKOUT, require
from trueup.cli.main import program

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/**/*.md"))]
RUNNABLE = [
    "README.md",
    "docs/getting-started/tutorial.md",
    "docs/getting-started/coming-from-mco.md",
    "docs/how-to/canary-rollout.md",
    "docs/how-to/review-and-undo.md",
    "docs/how-to/manage-hosts.md",
]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", RUNNABLE)
def test_a_pages_commands_do_what_it_says(page, tmp_path):
    require("kubectl")
    (copy_of_checkout(tmp_path) / ".venv").symlink_to(sys.prefix)
    assert pages.run((CHECKOUT / page).read_text(), tmp_path) > 0


@pytest.mark.slow
def test_the_examples_of_a_new_kind_and_a_new_service_work(tmp_path):
    require("kubectl")
    page = (CHECKOUT / "docs/architecture.md").read_text()
    copy_of_checkout(tmp_path)
    for path, source in re.findall(r"```python\n# (.+)\n((?s:.*?))```", page):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name("__init__.py").touch()
        file.write_text(source)
    use_the_copy = "```sh\nexport PYTHONPATH=$PWD/services:$PWD/schemas\n```\n"
    assert pages.run(use_the_copy + page, tmp_path) > 1


def test_the_readme_links_to_every_page():
    links = set(re.findall(r"\]\(([^)#]+\.md)", (CHECKOUT / "README.md").read_text()))
    assert {str(page.relative_to(CHECKOUT)) for page in PAGES} - links == {"README.md"}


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


def test_every_link_to_a_section_leads_to_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings}

    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert broken == []


def test_every_command_is_in_the_table_of_commands():
    table = (CHECKOUT / "docs/reference/cli.md").read_text().partition("\n## ")[0]
    listed = re.findall(r"(?:^\| |, )`([a-z]+)[` ]", table, re.MULTILINE)
    assert sorted(listed) == program.list_commands(click.Context(program))


def test_every_flag_that_the_manual_gives_a_command_is_one_of_its_own():
    context, unknown = click.Context(program), []
    manual = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"(?:^ *|[`/]|\$[ (]|\| )trueup ([^`|#)\n]+)", manual, re.MULTILINE)
    for line in lines:
        command, words = program, line.split()
        while words and isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        if command and not isinstance(command, click.Group):
            own = {"--help", *(flag for param in command.params for flag in param.opts)}
            unknown += [line for word in words if re.match("--?[a-zA-Z]", word) and word not in own]
    assert len(lines) > 100 and unknown == []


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

"""The maps that a newcomer reads first name all that there is, and nothing else."""

import pkgutil
import re
from pathlib import Path

import trueup.domain

ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"


def test_the_domain_map_names_each_module_once():
    table = trueup.domain.__doc__.rpartition("\n\n")[2]
    entries = " ".join(line[17:] for line in table.splitlines())
    named = re.findall(r"\w+", re.sub("under it|Then", "", entries))
    modules = pkgutil.iter_modules(trueup.domain.__path__)
    assert sorted(named) == sorted(each.name for each in modules)


def test_the_architecture_page_names_every_package():
    named = set(re.findall(r"`(?:services/trueup/)?(\w+)`", ARCHITECTURE.read_text()))
    assert {each.name for each in pkgutil.iter_modules(trueup.__path__) if each.ispkg} <= named

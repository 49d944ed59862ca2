import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rigs.programs import CHECKOUT, require
from trueup.cli import wiring

UNITS = CHECKOUT / "deploy/systemd"


@pytest.fixture
def units(tmp_path):
    """The units, with their programs where this machine has them."""
    for unit in filter(Path.is_file, (*UNITS.glob("trueup*"), *UNITS.glob("trueup*/*"))):
        text = unit.read_text().replace("/opt/trueup", sys.prefix)
        copy = tmp_path / unit.relative_to(UNITS)
        copy.parent.mkdir(exist_ok=True)
        copy.write_text(text.replace("=nats-server", f"={require('nats-server')}"))
    return tmp_path


def analyze(*words):
    done = subprocess.run([require("systemd-analyze"), *words], capture_output=True, text=True)
    return done.returncode, [line for line in done.stderr.splitlines() if "trueup" in line]


def test_systemd_finds_no_error_in_the_units(units):
    files = filter(Path.is_file, units.iterdir())
    assert analyze("verify", "--man=no", *files, units / "trueup@api.service") == (0, [])


@pytest.mark.parametrize("unit", ["trueup@.service", "trueup-nats.service"])
def test_a_unit_is_exposed_by_at_most_2_out_of_10(units, unit):
    assert analyze("security", "--offline=true", "--threshold=20", units / unit) == (0, [])


def test_production_starts_and_scrapes_every_service_but_the_optional_ones():
    services = set(wiring.names()) - {"machines", "cluster"}
    assert set(re.findall(r"trueup@(\w+)", (UNITS / "trueup.target").read_text())) == services
    (job,) = yaml.safe_load((CHECKOUT / "deploy/prometheus/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    scraped = {entry["labels"]["service"]: entry["targets"][0] for entry in job["static_configs"]}
    assert scraped.keys() == services
    assert len(set(scraped.values())) == len(services)
    for service, address in scraped.items():
        assert f"TRUEUP_HEALTH={address}\n" in (UNITS / f"env/{service}.env").read_text()

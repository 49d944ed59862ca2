"""Secrets and reboots are mishandled on purpose, and the simulator must find it."""

import pytest

from simulator.test_planted_faults import caught
from trueup.core.ignition import contents
from trueup.render.rules import host_configs
from trueup.rollout.rules.pool_node import PoolNode
from trueup.simulator.world import Feature
from trueup_schemas.core import Secret
from trueup_schemas.names import LAST_APPLIED

pytestmark = pytest.mark.slow


def test_a_secrets_value_is_rendered_into_the_config(monkeypatch):
    def inline(view, file):
        secret = view.get(Secret, file.secret_key_ref.object_key)
        return secret and contents.encode(secret.data["key"])

    monkeypatch.setattr(host_configs, "_contents", inline)
    assert caught("contained", Feature.SECRETS).endswith("holds a Secret's value")


def test_a_new_value_of_a_secret_goes_unnoticed(monkeypatch):
    monkeypatch.setattr(host_configs, "_VALUES", LAST_APPLIED)
    assert "pool" in caught("true-status", Feature.SECRETS)


def test_a_node_owes_a_reboot_for_as_long_as_the_annotation_is_there(monkeypatch):
    def for_ever(self, *request, truly=PoolNode.note_reboot_requests):
        truly(self, *request)
        if self.reboot_from:
            self.reboot_from, self.owes_reboot = self.report.facts.boot_id, True

    monkeypatch.setattr(PoolNode, "note_reboot_requests", for_ever)
    assert caught("quiet", Feature.DRIFT).endswith(("on it had changed", "after it was left"))

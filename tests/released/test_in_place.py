"""Today's services start on the release's state folder, with no step in between."""

import asyncio
import json
import subprocess

import pytest

from builders import machine_config
from released import fleets
from rigs.fleet import CORE, SplitFleet
from rigs.waiting import eventually
from trueup.core.runtime import keyring
from trueup.core.runtime.store import snapshot

pytestmark = pytest.mark.slow


class Upgraded(SplitFleet):
    def _launch(self):
        members = ("objects.json", "state/trust", "state/nats", "state/kubeconfig")
        subprocess.run(["tar", "-xzf", fleets.STATE, "-C", self.folder, *members], check=True)
        # Only the ports differ from the recorded ones, for which tests would compete.
        api, nats = self.port(), self.port()
        site = {"api": f"https://127.0.0.1:{api}", "nats": [f"tls://127.0.0.1:{nats}"]}
        (self.state / "site.json").write_text(json.dumps(site))
        self.keys_before = self.keys()
        words = ("-c", "nats.conf", "-a", "127.0.0.1", "-p", nats)
        self.add("nats", self.env["TRUEUP_NATS_SERVER"], *words, cwd=self.state / "nats")
        for name in CORE:
            listen = [f"--listen=127.0.0.1:{api}"] * (name == "api")
            self.add(name, *self.program, "run", name, "--state", self.state, *listen)
        for name in CORE:
            self.parts[name].wait_for("ready")

    def keys(self):
        return {file: file.read_bytes() for file in self.state.glob("trust/*.*")}


def test_services_get_their_own_credentials_and_secrets_are_encrypted(tmp_path):
    async def generations():
        async with fleet.store() as store:
            entries = await snapshot(store)
        return {keyring.generation_of(it.data) for it in entries if it.kind == "Secret" and it.data}

    with Upgraded(tmp_path, "") as fleet, fleet.http() as http:
        eventually(lambda: asyncio.run(generations()) == {1})

        recorded = json.loads((tmp_path / "objects.json").read_text()).values()
        secrets = [item["data"] for item in recorded if item["kind"] == "Secret"]
        assert [item["data"] for item in http.get("/api/v1/secrets").json()["items"]] == secrets
        root = "/apis/machineconfiguration.openshift.io/v1"
        http.post(f"{root}/machineconfigs", json=machine_config("80-new").manifest())
        eventually(lambda: "80-new" in http.get(f"{root}/machineconfigpools/worker").text)
        assert fleet.keys() == fleet.keys_before
        assert "violation" not in fleet.logs().lower()

"""What users and nodes see of a newer release's data through this release's API and gateway."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from builders import NOW, machine_config, pool, report
from rigs.api import CONFIGS, merge
from rigs.images import login, os_config
from trueup.builder.rules import planning
from trueup.core.trust.subjects import Verb
from trueup_schemas.assignments import Phase, Report
from trueup_schemas.configs import RenderResult
from trueup_schemas.history import Provenance
from trueup_schemas.messages import Delivered
from trueup_schemas.names import UNKNOWN_FIELDS

CONFIG = machine_config("50-web", {"/etc/motd": "hello"})
URL = f"{CONFIGS}/{CONFIG.key}"


def test_every_way_to_edit_an_object_keeps_a_newer_setting_until_it_is_dropped(api, api_plane):
    store, call = api_plane.world.store, api_plane.portal.call

    def packages():
        entry = call(store.read, "MachineConfig", CONFIG.key)
        assert UNKNOWN_FIELDS not in json.loads(entry.data)["metadata"].get("annotations", {})
        return json.loads(entry.data)["spec"].get("packages")

    async def add_packages():
        entry, by = (
            await store.read("MachineConfig", CONFIG.key),
            Provenance(writer="new", time=NOW),
        )
        data = entry.data.replace(b'"spec":{', b'"spec":{"packages":["nginx"],')
        await store.write(entry.kind, entry.key, data, replaces=entry.revision, provenance=by)

    def apply(**spec):
        manifest = replace(CONFIG, spec=replace(CONFIG.spec, **spec)).manifest()
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return api.http.patch(URL, json=manifest, headers=headers, params={"fieldManager": "git"})

    apply().raise_for_status()
    call(add_packages)
    shown = api.http.get(URL).json()
    assert shown["metadata"]["annotations"] == {UNKNOWN_FIELDS: "spec.packages"}

    shown["metadata"]["labels"]["tier"] = "web"
    for edit in (
        lambda: api.http.put(URL, json=shown),
        lambda: merge(api.http, URL, {"spec": {"fips": False}}),
        lambda: apply(kernel_arguments=("quiet",)),
    ):
        before = api_plane.revision()
        edit().raise_for_status()
        assert api_plane.revision() > before and packages() == ["nginx"]

    merge(api.http, URL, {"metadata": {"annotations": {UNKNOWN_FIELDS: None}}}).raise_for_status()
    assert packages() is None


async def test_the_gateway_takes_the_report_of_a_newer_agent(gate):
    await gate.open()
    link = await gate.node("a")
    newer = msgspec.to_builtins(report("a")) | {"phase": "Kexec", "temperature": 40}
    answer = await link._client.ask(Verb.EXCHANGE, {"report": newer, "replaces": 0}, 60)
    assert isinstance(answer, Delivered)
    assert (await gate.wait(Report, "a")).phase == Phase.APPLYING


@pytest.mark.parametrize("newer", ["nothing", "the MachineOSConfig", "the rendered config"])
def test_no_image_is_built_from_what_the_builder_understands_in_part(table, newer):
    config = os_config()
    if newer == "the MachineOSConfig":
        marked = replace(config.metadata, annotations={UNKNOWN_FIELDS: "spec.channel"})
        config = replace(config, metadata=marked)
    base = machine_config("os", os_image_url=f"registry.test/os@sha256:{'1' * 64}")
    table.apply(pool(), base, login(), config)
    if newer == "the rendered config":
        result = table.get(RenderResult, "worker")
        target = replace(result.rendering.target, needs=("flatpaks",))
        table.put(replace(result, rendering=replace(result.rendering, target=target)))
    assert bool(list(planning.plan(table, "worker", NOW, {}))) == (newer == "nothing")

"""Record a small store in this release's format, as NATS holds it: a line for each message.

    PYTHONPATH=tests python tests/crashes/make_store.py

Run it when `StoreInfo.FORMAT` rises. Never run it for a format that has been released, since the
point of that file is that today's code did not write it.
"""

import asyncio
import platform
import tempfile
from contextlib import aclosing
from pathlib import Path

import msgspec

from builders import machine_config
from rigs.fleet import Fleet
from rigs.programs import CHECKOUT
from rigs.registry import Registry, os_files
from trueup.runtime.bus import connect
from trueup.runtime.jetstream.stream import Stream
from trueup_schemas.history import StoreInfo

MANIFESTS = """
apiVersion: v1
kind: Secret
metadata: {name: push, namespace: openshift-machine-config-operator}
type: kubernetes.io/dockerconfigjson
stringData: {.dockerconfigjson: '{"auths": {}}'}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineOSConfig
metadata: {name: master}
spec:
  machineConfigPool: {name: master}
  renderedImagePushSpec: REGISTRY/fleet/os:latest
  renderedImagePushSecret: {name: push}
  containerFile: [{content: "FROM configs AS final\\nRUN touch /usr/built"}]
---
apiVersion: machineconfiguration.openshift.io/v1
kind: PinnedImageSet
metadata: {name: tools, labels: {machineconfiguration.openshift.io/role: worker}}
spec: {pinnedImages: [{name: IMAGE}]}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata: {name: pods}
spec:
  machineConfigPoolSelector:
    matchLabels: {pools.operator.machineconfiguration.openshift.io/worker: ""}
  kubeletConfig: {maxPods: 200}
---
apiVersion: config.openshift.io/v1
kind: ImageDigestMirrorSet
metadata: {name: mirror}
spec: {imageDigestMirrors: [{source: a.example/x, mirrors: [b.example/x]}]}
"""


def live_a_little(fleet, registry):
    examples, image = CHECKOUT / "deploy/examples", registry.push("base:latest", os_files())
    fleet.token()
    fleet.kubectl("delete", "node", "worker-1")
    fleet.apply(
        machine_config("00-base", role="master", os_image_url=f"{registry.host}/base:latest"),
        MANIFESTS.replace("REGISTRY", registry.host).replace("IMAGE", image),
    )
    for name in ("banner.yaml", "time-servers.yaml", "infra-pool.yaml", "race"):
        fleet.kubectl("apply", "-f", examples / name)
    ready = "--for=jsonpath={.status.readyReplicas}=1"
    fleet.kubectl("wait", "-n", "openshift-machine-api", "machineset/web", ready, "--timeout=90s")
    for pool in ("mcp/worker", "mcp/master"):
        fleet.wait(pool)
    fleet.kubectl("apply", "-f", examples / "careful-rollout.yaml")
    fleet.wait()


async def messages(fleet):
    found = []
    async with connect(fleet.directory.bus("store"), "test") as client:
        for stream, subjects in (("TRUEUP_BLOBS", "blob.>"), ("TRUEUP_STATE", "state.>")):
            async with aclosing(Stream(client, stream).consume(subjects, after=0)) as batches:
                async for batch in batches:
                    found += batch
                    if batch and batch[-1].last:
                        break
    return [
        {
            "subject": each.subject,
            "headers": {k: v for k, v in each.headers.items() if not k.startswith("Nats-")},
            "data": each.data.decode().replace(platform.release(), "6.1.0"),
        }
        for each in found
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Registry(Path(folder, "registry")) as registry:
        flags = ("--insecure-registry", registry.host, "--drain-command", "true")
        with Fleet(folder, "worker=2,master=1", flags=flags) as fleet:
            live_a_little(fleet, registry)
            lines = msgspec.json.Encoder().encode_lines(asyncio.run(messages(fleet)))
    (Path(__file__).parent / f"stores/format-{StoreInfo.FORMAT}.jsonl").write_bytes(lines)

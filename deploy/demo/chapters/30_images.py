"""An OS image is built, rolled out, broken and removed, using a temporary registry."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from session import CHECKOUT, Session, Skipped

WAIT = "status worker --wait --timeout 120"
PROGRAMS = ("buildah", "skopeo", "umoci", "docker-registry", "busybox")

BASE = """
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 00-base-image
  labels: {{machineconfiguration.openshift.io/role: worker}}
spec:
  osImageURL: {registry}/demo/base:latest
---
apiVersion: v1
kind: Secret
metadata: {{name: registry, namespace: openshift-machine-config-operator}}
type: kubernetes.io/dockerconfigjson
stringData: {{.dockerconfigjson: '{{"auths": {{}}}}'}}
"""
OS_CONFIG = """
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineOSConfig
metadata: {{name: worker}}
spec:
  machineConfigPool: {{name: worker}}
  renderedImagePushSpec: {registry}/demo/os:latest
  renderedImagePushSecret: {{name: registry}}
  containerFile:
    - content: |
        FROM configs AS final
        RUN {command}
"""
GOOD = "echo made by a build > /usr/greeting"

site: dict[str, str] = {}


def prepare(stack: ExitStack) -> list[str]:
    # The fleet is started after this, and looks for the same programs.
    os.environ["PATH"] += f"{os.pathsep}{CHECKOUT / '.tools' / 'bin'}"
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise Skipped(f"image mode needs {', '.join(missing)}; run `deploy/setup.sh test`")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trueup-registry-")))
    site["registry"] = _start_registry(stack, folder)
    _push_base(folder, site["registry"])
    return ["--insecure-registry", site["registry"]]


def _start_registry(stack: ExitStack, folder: Path) -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    storage = {"filesystem": {"rootdirectory": f"{folder}/data"}, "delete": {"enabled": True}}
    settings = folder / "registry.json"
    settings.write_text(json.dumps({"version": "0.1", "http": {"addr": host}, "storage": storage}))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    registry = stack.enter_context(
        subprocess.Popen(["docker-registry", "serve", settings], **quiet)
    )
    stack.callback(registry.kill)
    while registry.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(address) == 0:
                return host
        time.sleep(0.05)
    raise Skipped("image mode needs a registry, and docker-registry did not start")


def _push_base(folder: Path, registry: str) -> None:
    """Push a base image that holds only a shell. Its RUN step checks that buildah works here."""
    context = folder / "base"
    context.mkdir()
    shutil.copy(str(shutil.which("busybox")), context / "sh")
    (context / "Containerfile").write_text("FROM scratch\nCOPY sh /bin/sh\nRUN mkdir /usr")
    buildah = ["buildah", f"--root={folder}/storage", f"--runroot={folder}/run"]
    buildah.append("--storage-driver=vfs")
    for words in (
        ["build", "--isolation=chroot", "--tag=base", str(context)],
        ["push", "--tls-verify=false", "base", f"{registry}/demo/base:latest"],
    ):
        done = subprocess.run([*buildah, *words], capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise Skipped(f"image mode needs buildah, which fails here: {cause}")


def _until_degraded(demo: Session) -> None:
    def degraded() -> bool:
        conditions = demo.ask("get mcp worker -o json")["status"]["conditions"]
        return any((c["type"], c["status"]) == ("Degraded", "True") for c in conditions)

    demo.until(degraded)


def build(demo: Session) -> None:
    """Build an OS image for the workers, and boot them into it"""
    demo.apply(BASE.format(**site) + "---" + OS_CONFIG.format(command=GOOD, **site))
    demo.trueup(WAIT)
    demo.trueup("logs machineosconfig/worker")
    demo.cat("worker-2", "/usr/greeting")


def break_the_build(demo: Session) -> None:
    """A build that fails degrades the pool, and touches no node"""
    demo.apply(OS_CONFIG.format(command="echo no such package && false", **site))
    _until_degraded(demo)
    demo.trueup("get machineosbuilds")
    demo.trueup("explain mcp/worker")
    demo.cat("worker-2", "/usr/greeting")


def leave(demo: Session) -> None:
    """Leave image mode, and the workers boot what they came with"""
    demo.trueup("delete machineosconfig/worker mc/00-base-image")
    demo.trueup(WAIT)
    demo.cat("worker-2", "/usr/greeting", exists=False)


STAGES = (build, break_the_build, leave)

"""The other programs, each set to copy FOLDER/files into every root, with no SSH."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.control_planes import plain_environment
from rigs.programs import TOOLS

BIN = TOOLS / "peers" / "bin"

PYINFRA_INVENTORY = """\
from pyinfra.connectors.local import LocalConnector

# As it comes, pyinfra allows one local host.
LocalConnector.make_names_data = staticmethod(lambda name: [(name, {{}}, [])])
nodes = {!r}
"""
PYINFRA_DEPLOY = """\
from pathlib import Path

from pyinfra import host
from pyinfra.operations import files

for path in sorted(Path("files").iterdir()):
    files.put(src=str(path), dest=f"{host.data.root}/{path.name}", create_remote_dir=False)
"""


def named(package):
    pins = Path(__file__).with_name("peers.txt").read_text().splitlines()
    return next(pin for pin in pins if pin.startswith(f"{package}==")).replace("==", " ")


def ansible(folder, roots, strategy="free", **settings):
    local = {"ansible_connection": "local", "ansible_python_interpreter": str(BIN / "python")}
    hosts = {root.name: {"root": str(root)} for root in roots}
    copy = {"ansible.builtin.copy": {"src": "files/", "dest": "{{ root }}/"}}
    play = {"hosts": "all", "gather_facts": False, "strategy": strategy, "tasks": [copy]}
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": local}}))
    (folder / "play.json").write_text(json.dumps([play]))
    settings |= {
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_FORKS": str(4 * len(os.sched_getaffinity(0))),
        "ANSIBLE_HOME": str(folder / "home"),
        "ANSIBLE_REMOTE_TMP": str(folder / "tmp"),
        "LC_ALL": "C.UTF-8",
    }
    return partial(_run, folder, settings, "ansible-playbook", "-i", "hosts.json", "play.json")


def mitogen(folder, roots):
    [plugins] = BIN.parent.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy")
    return ansible(folder, roots, "mitogen_free", ANSIBLE_STRATEGY_PLUGINS=str(plugins))


def pyinfra(folder, roots):
    hosts = [(f"@local/{root.name}", {"root": str(root)}) for root in roots]
    (folder / "inventory.py").write_text(PYINFRA_INVENTORY.format(hosts))
    (folder / "deploy.py").write_text(PYINFRA_DEPLOY)
    # With --yes it skips the pass that only predicts the changes.
    words = ("--yes", f"--parallel={len(roots)}", "inventory.py", "deploy.py")
    return partial(_run, folder, {}, "pyinfra", *words)


def _run(folder, settings, program, *words):
    done = subprocess.run(
        [BIN / program, *words],
        cwd=folder,
        env=plain_environment() | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

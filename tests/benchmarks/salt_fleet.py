"""A Salt master and its running minions, in a network namespace that has only loopback.

Salt's defaults look up names and cloud metadata. The namespace keeps all of that on this machine.
"""

import contextlib
import json
import subprocess
from functools import partial

from benchmarks.control_planes import plain_environment
from benchmarks.peers import BIN
from rigs.fleet import ManagedProcess
from rigs.programs import require, require_root
from rigs.waiting import eventually

START_SECONDS = 600
_ALL = {"ipv6": False, "metadata_server_grains": False, "enable_fqdns_grains": False}
# `root_dir` does not confine a state, so each minion is told its own folder.
_STATE = """\
"{{ grains['root'] }}":
  file.recurse:
    - source: salt://files
"""


@contextlib.contextmanager
def running(folder, count):
    """Give a function like those of `peers.py`, for the roots node-0, node-1 and so on."""
    require_root()
    (folder / "copy.sls").write_text(_STATE)
    with contextlib.ExitStack() as stack:
        parts = []

        def start(name, *command):
            part = ManagedProcess(command, folder / f"{name}.log", plain_environment()).start()
            stack.callback(part.stop)
            parts.append(part)
            return part

        script = f"{require('ip')} link set lo up && echo up && exec sleep infinity"
        holder = start("network", "unshare", "--net", "sh", "-c", script)
        holder.wait_for("up")
        inside = ("nsenter", f"--net=/proc/{holder.process.pid}/ns/net")
        serving = {"interface": "127.0.0.1", "file_roots": {"base": [str(folder)]}}
        master = _configured(folder / "master", "master", auto_accept=True, **serving)
        start("master", *inside, BIN / "salt-master", "-c", master)
        for name in (f"node-{index}" for index in range(count)):
            own = {"id": name, "master": "127.0.0.1", "grains": {"root": str(folder / name)}}
            minion = _configured(folder / f"minion-{name}", "minion", **own)
            start(name, *inside, BIN / "salt-minion", "-c", minion)

        def all_succeed(*words):
            salt = (*inside, BIN / "salt", "-c", master, "--out=json", "--static", "--timeout=120")
            done = subprocess.run(
                [*salt, "*", *words], env=plain_environment(), capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
            assert len(json.loads(done.stdout)) == count
            return True

        # A minion takes seconds to stop, so all are told before any is waited for.
        stack.callback(lambda: [part.process.terminate() for part in parts])
        eventually(partial(all_succeed, "test.ping"), timeout=START_SECONDS)
        yield lambda _folder, _roots: partial(all_succeed, "state.apply", "copy")


def _configured(folder, role, **settings):
    folder.mkdir()
    (folder / role).write_text(json.dumps(_ALL | {"root_dir": str(folder)} | settings))
    return folder

"""Debian with real systemd, in a container that reboots as a machine would.

It shares this machine's network, to reach a fleet on loopback, and sees this Python and this
checkout read-only at the same paths. Its release is this machine's, so that the libraries match.

With `bare=True` it is like an image-mode host instead: it has no Python, /usr and /opt are
read-only, and no program may run from /tmp.
"""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

from rigs.programs import CHECKOUT, TOOLS, lacking, require, require_root, search_path
from rigs.waiting import eventually

PACKAGES = "systemd,systemd-sysv,dbus,python3,curl"
REBOOTED = 133
_POWER_OFF_SECONDS = 30
_SOURCE = {name: value for name, value in os.environ.items() if name == "PYTHONPATH"}
"""It is set if this checkout is not the one that is installed."""


def _image(packages):
    """Make the root file system once and cache it, as that takes half a minute."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    name = hashlib.sha256(f"{release} {packages}".encode()).hexdigest()[:8]
    image, partial = TOOLS / f"debian-{name}", TOOLS / "debian-partial"
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "debian.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if image.exists():
            return image
        shutil.rmtree(partial, ignore_errors=True)
        where = ["--format=$(REPO_URI)", f"Release: {release}", "Component: main"]
        listed = subprocess.run(
            [require("apt-get"), "indextargets", "--no-release-info", *where],
            capture_output=True,
            text=True,
        )
        mirror = listed.stdout.split()[:1]
        slim = [f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "man", "locale")]
        words = ["--variant=essential", f"--include={packages}", *slim, release, partial, *mirror]
        made = subprocess.run([require("mmdebstrap"), *words], capture_output=True, text=True)
        if made.returncode:
            lacking(f"mmdebstrap could not make a root of {release}: {made.stderr[-500:]}")
        return partial.rename(image)


class Debian:
    def __init__(self, folder, *, bare=False, packages=(), masked=()):
        require_root()
        self._bare, self._packages, self._masked = bare, ",".join((PACKAGES, *packages)), masked
        self.root, self._log = Path(folder) / "debian", Path(folder) / "console.log"
        self._nspawn, self._process, self._ending = require("systemd-nspawn"), None, False
        self._name = f"trueup-{uuid.uuid4().hex[:8]}"
        self._supervisor = threading.Thread(target=self._supervise)
        self.boots = 0

    def __enter__(self):
        subprocess.run(["cp", "-a", _image(self._packages), self.root], check=True)
        for unit in self._masked:
            (self.root / "etc/systemd/system" / unit).symlink_to("/dev/null")
        if self._bare:
            pythons = [*self.root.glob("usr/bin/python*"), *self.root.glob("usr/lib/python*")]
            subprocess.run(["rm", "-r", *pythons], check=True)
        self._supervisor.start()
        try:
            self.wait_booted()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._ending = True
        while self._supervisor.is_alive():
            # The first asks systemd to shut down, and a second kills it.
            if self._process:
                self._process.terminate()
            self._supervisor.join(_POWER_OFF_SECONDS)
        shutil.rmtree(self.root)

    def wait_booted(self):
        def booted():
            state = self.run("systemctl", "is-system-running", check=False).stdout.strip()
            assert state in ("running", "degraded"), self._log.read_text()
            return True

        eventually(booted)

    def run(self, *command, check=True, env=None):
        """Run a program in the container."""
        settings = {"PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"}
        enter = [require("nsenter"), "--target", eventually(self._init), "--all", "--root", "--wd"]
        done = subprocess.run(
            [*enter, *map(str, command)],
            env=settings | _SOURCE | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not check or done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
        return done

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def _init(self):
        """The container's systemd, once it is running there, so that nothing runs outside."""
        if self._process is None:
            return None
        pid = self._process.pid
        try:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                named = Path(f"/proc/{child}/comm").read_text() == "systemd\n"
                if named and self.root.samefile(f"/proc/{child}/root"):
                    return child
        except OSError:
            pass
        return None

    def _supervise(self):
        shared = {Path(sys.base_prefix), Path(sys.prefix), CHECKOUT} - {Path("/usr")}
        mounts = [f"--bind-ro={path}" for path in sorted(shared)]
        if self._bare:
            mounts = ["--bind-ro=+/usr:/usr", "--bind-ro=+/opt:/opt", "--tmpfs=/tmp:noexec"]
        command = [
            *(require("unshare"), "--mount", self._nspawn, "--boot", f"--directory={self.root}"),
            *(f"--machine={self._name}", "--register=no", "--keep-unit", "--console=pipe"),
            *("--resolv-conf=off", "--timezone=off", "--link-journal=no"),
            *mounts,
            *(f"systemd.setenv={name}={value}" for name, value in _SOURCE.items()),
        ]
        with self._log.open("ab") as log:
            while not self._ending:
                self.boots += 1
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"PATH": search_path()},
                )
                if self._process.wait() != REBOOTED:
                    return

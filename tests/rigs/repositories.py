"""Local package repositories, whose packages are built as a test publishes them."""

import hashlib
import subprocess
import tempfile
from email.utils import formatdate
from pathlib import Path

from rigs.programs import require


def _run(program, *words, **options):
    done = subprocess.run([require(program), *map(str, words)], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def _write(root, files):
    for path, text in files.items():
        (file := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)


class AptRepository:
    """`seen_at` is where the host under test finds the folder."""

    def __init__(self, folder, seen_at=None):
        self.folder, self._entries = Path(folder), {}
        self._url, self._keys = f"file:{seen_at or folder}", None
        self.folder.mkdir(parents=True)

    def settings(self):
        """The files with which a host uses it."""
        if not self._keys:
            return {"/etc/apt/sources.list.d/site.list": f"deb [trusted=yes] {self._url} ./\n"}
        return {
            "/etc/apt/sources.list.d/site.list": f"deb [signed-by=/etc/site.asc] {self._url} ./\n",
            "/etc/site.asc": _run("gpg", f"--homedir={self._keys}", "--armor", "--export").decode(),
        }

    def sign_with_new_key(self, folder):
        self._keys = folder
        words = ("--batch", "--passphrase=", "--quick-generate-key", "site", "ed25519")
        _run("gpg", f"--homedir={folder}", *words)

    def publish(
        self,
        name,
        version,
        files=None,
        *,
        needs=(),
        conflicts=(),
        provides=(),
        after="",
        before_removal="",
    ):
        """Files under /etc are conffiles. `after` is run once the package is unpacked."""
        fields = {"Package": name, "Version": version, "Architecture": "all"}
        fields |= {"Maintainer": "nobody", "Description": "a test's package"}
        fields |= {"Depends": ", ".join(needs), "Conflicts": ", ".join(conflicts)}
        fields |= {"Provides": ", ".join(provides)}
        control = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
        own = {
            "DEBIAN/control": control,
            "DEBIAN/conffiles": "".join(f"{it}\n" for it in files or () if it.startswith("/etc/")),
            "DEBIAN/postinst": f"#!/bin/sh -e\n{after}\n",
            "DEBIAN/prerm": f"#!/bin/sh -e\n{before_removal}\n",
        }
        package = self.folder / f"{name}_{version}.deb"
        with tempfile.TemporaryDirectory() as root:
            Path(root).chmod(0o755)
            _write(Path(root), own | (files or {}))
            _run("dpkg-deb", "-Znone", "--build", root, package)
        data = package.read_bytes()
        where = f"Filename: ./{package.name}\nSize: {len(data)}\n"
        self._entries[package] = f"{control}{where}SHA256: {hashlib.sha256(data).hexdigest()}\n"
        (self.folder / "Packages").write_bytes(index := "\n".join(self._entries.values()).encode())
        listed = f" {hashlib.sha256(index).hexdigest()} {len(index)} Packages"
        release = f"Date: {formatdate(0, usegmt=True)}\nSHA256:\n{listed}\n".encode()
        if self._keys:
            signed = _run("gpg", f"--homedir={self._keys}", "--clearsign", input=release)
            (self.folder / "InRelease").write_bytes(signed)
        else:
            (self.folder / "Release").write_bytes(release)


class DnfRepository:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)

    def settings(self, more="gpgcheck=0"):
        text = f"[site]\nname=site\nbaseurl=file://{self.folder}\n{more}\n"
        return {"/etc/yum.repos.d/site.repo": text}

    def publish(self, name, version, files=None, *, needs=(), conflicts=(), provides=(), after=""):
        lines = [f"Name: {name}", f"Version: {version}", "Release: 1", "Summary: a test's package"]
        lines += ["License: MIT", "BuildArch: noarch", "AutoReqProv: no"]
        for key, names in (("Requires", needs), ("Conflicts", conflicts), ("Provides", provides)):
            lines += [f"{key}: {it}" for it in names]
        # Debian's shell is no rpm, so a script must not depend on it.
        lines += ["%description", "%post -p <lua>", f"os.execute([[{after}]])", "%files"]
        lines += ["%config(noreplace) " * it.startswith("/etc/") + it for it in files or ()]
        with tempfile.TemporaryDirectory() as top:
            _write(Path(top), {"spec": "\n".join(lines) + "\n"})
            _write(Path(top, "root"), files or {})
            places = (f"--define=_topdir {top}", f"--define=_rpmdir {self.folder}")
            _run("rpmbuild", "-bb", *places, f"--buildroot={top}/root", f"{top}/spec")
        _run("createrepo_c", "--update", "--no-database", self.folder)

"""A real container registry on loopback, and tiny images to put in it."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import platform
import re
import signal
import socket
import ssl
import subprocess
import tarfile
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from rigs.programs import require
from rigs.waiting import eventually
from trueup.core.trust.certificates import new_authority, new_server
from trueup_schemas.references import Reference

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
APPLETS = (
    *("sh", "cat", "chgrp", "chmod", "chown", "echo", "env", "false", "grep", "ln", "ls", "mkdir"),
    *("mv", "readlink", "rm", "sleep", "touch", "wget"),
)
USER = "fleet"

_OCI = "application/vnd.oci.image"
_MANIFEST = f"{_OCI}.manifest.v1+json"
_INDEX = f"{_OCI}.index.v1+json"


def os_files(name="Tiny OS"):
    """Enough of an operating system to build on and to unpack."""
    return {
        "usr/bin/busybox": Path(require("busybox")).read_bytes(),
        **{f"usr/bin/{applet}": Path("busybox") for applet in APPLETS},
        "bin": Path("usr/bin"),
        "usr/lib/os-release": f'ID=tiny\nPRETTY_NAME="{name}"\n',
        "etc/os-release": Path("../usr/lib/os-release"),
        "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
        "etc/group": "root:x:0:\n",
    }


def layer(files):
    """A tar of {path: contents}. A Path is a link; what is in a `bin` folder is executable."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, contents in files.items():
            entry, data = tarfile.TarInfo(name), b""
            if isinstance(contents, Path):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(contents)
            else:
                data = contents.encode() if isinstance(contents, str) else contents
                entry.size, entry.mode = len(data), 0o755 if "bin/" in name else 0o644
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """With `tls`, it has a certificate from `authority`, which nothing trusts yet."""

    def __init__(self, folder, password="", *, tls=False, address="127.0.0.1"):
        self.folder, self.password, self.address = folder, password, address
        self._issuer = new_authority() if tls else None
        self.authority = self._issuer.certificate.decode() if tls else None
        trusted = ssl.create_default_context(cadata=self.authority) if tls else None
        self._client = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusted)
        )
        self._program, self._log = require("docker-registry"), folder / "registry.log"
        # Held while the registry is down too, so that nothing else takes the port.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((address, 0))
        self.host = f"{address}:{self._reservation.getsockname()[1]}"

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "http": {"addr": self.host, "secret": "test"},
            "storage": {
                "filesystem": {"rootdirectory": str(self.folder / "data")},
                "delete": {"enabled": True},
            },
        }
        if self.password:
            users = self.folder / "htpasswd"
            command = [require("htpasswd"), "-cbBC4", users, USER, self.password]
            subprocess.run(command, check=True, capture_output=True)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(users)}}
        if self._issuer:
            pair, pem = new_server(self._issuer, [self.address]), self.folder / "server.pem"
            pem.write_bytes(pair.certificate + pair.key)
            config["http"]["tls"] = {"certificate": str(pem), "key": str(pem)}
        (self.folder / "config.json").write_text(json.dumps(config))
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()

    def start(self):
        with self._log.open("ab") as log:
            command = [self._program, "serve", self.folder / "config.json"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def stalled(self):
        """Take connections and answer none, so that a pull stays in flight."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def docker_config(self, password=None):
        password = password or self.password
        auths = {self.host: {"auth": self._basic(password)}} if password else {}
        return json.dumps({"auths": auths})

    def push(self, name, files, *, architecture=ARCHITECTURE, labels=None):
        """Push one layer as NAME[:TAG], and return the image by digest."""
        repository, _, tag = name.partition(":")
        tar = layer(files)
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": ["PATH=/usr/bin"]} | ({"Labels": labels} if labels else {}),
            "rootfs": {"type": "layers", "diff_ids": [_digest(tar)]},
            "history": [{"created_by": "a test"}],
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._upload(repository, "config.v1+json", json.dumps(config).encode()),
            "layers": [
                self._upload(repository, "layer.v1.tar+gzip", gzip.compress(tar, 1, mtime=0))
            ],
        }
        data = json.dumps(manifest).encode()
        self._call("PUT", f"/v2/{repository}/manifests/{tag or 'latest'}", data, _MANIFEST)
        return f"{self.host}/{repository}@{_digest(data)}"

    def push_list(self, name, files_by_architecture):
        """Push an image for each architecture, and return the list of them by digest."""
        entries = []
        for architecture, files in files_by_architecture.items():
            image = self.push(f"{name}:{architecture}", files, architecture=architecture)
            data = self._call("GET", self._manifest_path(image))[1]
            entry = {"mediaType": _MANIFEST, "digest": _digest(data), "size": len(data)}
            entries.append(entry | {"platform": {"architecture": architecture, "os": "linux"}})
        data = json.dumps({"schemaVersion": 2, "mediaType": _INDEX, "manifests": entries}).encode()
        self._call("PUT", f"/v2/{name}/manifests/latest", data, _INDEX)
        return f"{self.host}/{name}@{_digest(data)}"

    def has(self, image):
        try:
            return bool(self._call("GET", self._manifest_path(image)))
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 404
                return False

    def delete(self, image):
        self._call("DELETE", self._manifest_path(image))

    def pulls(self, image):
        """How often the image's first layer has been downloaded."""
        manifest = json.loads(self._call("GET", self._manifest_path(image))[1])
        pattern = rf'"GET /v2/\S+/blobs/{manifest["layers"][0]["digest"]} HTTP/1.1" 200'
        return len(re.findall(pattern, self._log.read_text()))

    def _manifest_path(self, image):
        parts = Reference.of(image)
        return f"/v2/{parts.repository.partition('/')[2]}/manifests/{parts.digest or parts.tag}"

    def _upload(self, repository, kind, data):
        place = self._call("POST", f"/v2/{repository}/blobs/uploads/")[0]["Location"]
        self._call("PUT", f"{place.partition(self.host)[2]}&digest={_digest(data)}", data)
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(OSError):
            return self._call("GET", "/v2/")

    def _basic(self, password):
        return base64.b64encode(f"{USER}:{password}".encode()).decode()

    def _call(self, method, path, data=None, kind="application/octet-stream"):
        headers = {"Content-Type": kind, "Accept": f"{_MANIFEST}, {_INDEX}"}
        if self.password:
            headers["Authorization"] = f"Basic {self._basic(self.password)}"
        url = f"{'https' if self.authority else 'http'}://{self.host}{path}"
        request = urllib.request.Request(url, data, headers, method=method)
        with self._client.open(request, timeout=30) as response:
            return response.headers, response.read()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def locked_registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), password="open-sesame") as running:
        yield running


@pytest.fixture(scope="module")
def base_image(registry):
    """An OS image by digest. It also has the tag `stable`."""
    return registry.push("fleet/base:stable", os_files())

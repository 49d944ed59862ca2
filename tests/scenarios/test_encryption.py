"""A fleet with a certificate from its operator, a Secret in its store, and an encrypted backup."""

import base64
import socket
import ssl
from urllib.parse import urlsplit

import pytest

from rigs.fleet import Fleet
from rigs.waiting import eventually
from trueup.api.http.certificates import Certificates
from trueup.core.backup import archive
from trueup.core.domain.failure import Failure
from trueup.core.trust import certificates, files

pytestmark = pytest.mark.slow

COMPANY = certificates.new_authority("Company")
PUBLIC_NAME = "trueup.example.com"
PASSWORD = "correct horse battery"


def certify(folder, *names):
    pair = certificates.new_server(COMPANY, names)
    files.write(folder / "tls.key", pair.key)
    files.write(folder / "tls.crt", pair.certificate)
    return ssl.PEM_cert_to_DER_cert(pair.certificate.decode())


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    certify(folder, PUBLIC_NAME, "localhost")
    flags = (f"--tls-cert={folder}/tls.crt", f"--tls-key={folder}/tls.key")
    with Fleet(folder, "", flags=flags) as fleet:
        yield fleet


def served(fleet, name, authority):
    """The certificate that a client gets, which knows the API by this name and trusts this CA."""
    tls = ssl.create_default_context(cadata=authority)
    with (
        socket.create_connection(("127.0.0.1", urlsplit(fleet.directory.site.api).port)) as plain,
        tls.wrap_socket(plain, server_hostname=name) as secure,
    ):
        return secure.getpeercert(binary_form=True)


def test_the_fleets_own_names_keep_the_fleets_certificate(fleet):
    own = ssl.PEM_cert_to_DER_cert(fleet.directory.certificate.read_text())
    for name in ("localhost", "127.0.0.1"):
        assert served(fleet, name, fleet.directory.authority_pem) == own


def test_a_supplied_certificate_is_served_and_replaced_but_not_by_a_broken_one(fleet):
    def now():
        return served(fleet, PUBLIC_NAME, COMPANY.certificate.decode())

    first = now()
    files.write(fleet.folder / "tls.crt", "half a certif")
    fleet.parts["dev"].wait_for("keeping the certificate that is in use")
    assert now() == first

    renewed = certify(fleet.folder, PUBLIC_NAME)
    eventually(lambda: now() == renewed)


def test_a_certificate_that_would_never_be_served_is_refused(fleet, tmp_path):
    certify(tmp_path, "localhost")
    own = (fleet.directory.certificate, fleet.directory.key)
    with pytest.raises(Failure, match="give the API a second name"):
        Certificates(own, (tmp_path / "tls.crt", tmp_path / "tls.key"))


def test_a_secret_is_on_no_disk_in_the_clear_and_comes_back_from_a_backup(fleet, tmp_path):
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "database"}}
    fleet.apply(manifest | {"stringData": {"password": PASSWORD}})
    part = {"edits": [{"kind": "Secret", "name": "in-a-part", "manifest": {"a": PASSWORD}}]}
    with fleet.http() as http:
        http.post("/trueup/v1/change-parts", json=part).raise_for_status()
    backup, passphrase = tmp_path / "backup", ("--passphrase-file", "-")
    for _ in range(2):
        fleet.trueup("backup", backup, *passphrase, stdin="open sesame\n")

    encoded = base64.b64encode(PASSWORD.encode())
    on_disk = b"".join(file.read_bytes() for file in fleet.state.glob("nats/data/**/*.blk"))
    assert b"database" in on_disk and b"part of a change" in on_disk
    assert PASSWORD.encode() not in on_disk and encoded not in on_disk

    (short := tmp_path / "short").write_bytes(backup.read_bytes()[:-1])
    for file, given, complaint in (
        (backup, b"", "is encrypted"),
        (backup, b"open barley", "passphrase is wrong"),
        (short, b"open sesame", "cut short"),
    ):
        with pytest.raises(Failure, match=complaint):
            archive.unpack(file, given)

    restored = Fleet(tmp_path, "")
    restored.trueup("restore", backup, "--state", restored.state, *passphrase, stdin="open sesame")
    with restored:
        assert restored.get("secret/database")["data"] == {"password": encoded.decode()}

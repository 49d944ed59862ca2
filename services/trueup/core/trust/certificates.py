"""The CA, and the one certificate that the API and NATS present."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

AUTHORITY_LIFE = timedelta(days=30 * 365)
SERVER_LIFE = timedelta(days=10 * 365)
BACKDATED = timedelta(days=1)
"""A new machine's clock may be wrong until the config that sets it has arrived."""


@dataclass(frozen=True)
class Pair:
    """A certificate and its private key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)


def new_authority(common_name: str = "trueup CA") -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={common_name}")
    builder = _builder(name, key, AUTHORITY_LIFE, authority=True).issuer_name(name)
    return _pair(builder.sign(key, hashes.SHA256()), key)


def cross_signed(authority: Pair, *, by: Pair) -> bytes:
    """A certificate that lets a client that trusts only `by` accept what `authority` signs."""
    name = x509.load_pem_x509_certificate(authority.certificate).subject
    builder = _builder(name, _key(authority), AUTHORITY_LIFE, authority=True)
    return _signed(builder, by).public_bytes(serialization.Encoding.PEM)


def new_server(authority: Pair, hosts: Iterable[str]) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # The servers of a NATS cluster are each other's clients.
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    builder = (
        _builder(x509.Name.from_rfc4514_string("CN=trueup"), key, SERVER_LIFE, authority=False)
        .add_extension(x509.SubjectAlternativeName(map(_address, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )
    return _pair(_signed(builder, authority), key)


def _signed(builder: x509.CertificateBuilder, authority: Pair) -> x509.Certificate:
    signer = _key(authority)
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        builder.issuer_name(x509.load_pem_x509_certificate(authority.certificate).subject)
        .add_extension(identifier, critical=False)
        .sign(signer, hashes.SHA256())
    )


def _key(pair: Pair) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pair.key, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _builder(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, *, authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATED)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Pair:
    pem = serialization.Encoding.PEM
    return Pair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )

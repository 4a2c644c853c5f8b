"""A certificate authority that only this host's sandboxes trust, so that the broker can read their requests."""

import ipaddress
import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from agenthost.builtin_plugins.policies.sandbox.layout import CA_BUNDLES
from agenthost.builtin_plugins.support.files import read_bytes
from agenthost.builtin_plugins.support.sandboxing import Destination
from agenthost.hookspecs import Fault, Host

_EXTRA = "NODE_EXTRA_CA_CERTS"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_MAX_BUNDLE_BYTES = 8 << 20
_MAX_CONTEXTS = 1000
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "agenthost token broker")])
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    """Issues a certificate for each brokered host. Its key exists only in this process's memory."""

    def __init__(self, host: Host) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        builder = _builder(_NAME, self._key).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        self._certificate = self._sign(builder.add_extension(_SIGNS_CERTIFICATES, critical=True))

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = builder.add_extension(issuer, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    def context_for(self, destination: Destination) -> ssl.SSLContext:
        """Return a TLS context that answers as this destination."""
        if destination.host not in self._contexts:
            if len(self._contexts) == _MAX_CONTEXTS:
                self._contexts.clear()
            names = ("localhost", "127.0.0.1") if destination.is_localhost else (destination.host,)
            self._contexts[destination.host] = self._new_context(names)
        return self._contexts[destination.host]

    def _new_context(self, names: tuple[str, ...]) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), os.urandom(24).hex().encode()
        subject = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "agenthost")])
        builder = (
            _builder(subject, key)
            .add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        encryption = serialization.BestAvailableEncryption(password)
        private = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` reads a key only from a file. This one is the certificate's own, and its password stays in memory.
        with tempfile.TemporaryDirectory(prefix="agenthost-") as folder:
            Path(folder, "chain.pem").write_bytes(self._sign(builder) + private)
            context.load_cert_chain(Path(folder, "chain.pem"), password=password)
        return context

    def write_bundles(self, folder: Path, env: Mapping[str, str]) -> dict[str, str]:
        """Write the CAs that a process trusts, with this one added, and return the variables that name the files."""
        import certifi

        system = env.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or certifi.where()
        sources = {name: env.get(name) or system for name in CA_BUNDLES} | {_EXTRA: env.get(_EXTRA, "")}
        files = {source: folder / f"ca-{at}.pem" for at, source in enumerate(dict.fromkeys(sources.values()))}
        for source, file in files.items():
            file.write_bytes(b"\n".join([*_certificates_in(source), self._certificate]))
        return {name: str(files[source]) for name, source in sources.items()}


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    """Begin a certificate with what strict clients, such as Python 3.13, require of every one."""
    now = datetime.now(UTC)
    start, end = now - timedelta(days=1), now + timedelta(days=800)  # macOS accepts at most 825 days
    builder = x509.CertificateBuilder(_NAME, subject, key.public_key(), x509.random_serial_number(), start, end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _alternative_name(name: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.IPv4Address(name))
    return x509.DNSName(name)


def _certificates_in(file: str) -> list[bytes]:
    """Return only the certificates in a file, since a plugin may have named any file."""
    with suppress(Fault):
        return _CERTIFICATE.findall(read_bytes(Path(file), _MAX_BUNDLE_BYTES))
    return []

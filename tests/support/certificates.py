"""A certificate authority of the tests' own, and real handshakes."""

import datetime
import functools
import ipaddress
import ssl
import subprocess
from socket import AF_UNIX, socket

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509 import ocsp

PEM = serialization.Encoding.PEM
KEYS = {
    "ec": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "weak": lambda: rsa.generate_private_key(65537, 1024),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}


def in_days(days):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days)


def _alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Issued:
    """`days` are from now. Without names it is an authority."""

    def __init__(self, *names, issuer=None, title=None, kind="ec", days=(-1, 29.5), extensions=()):
        self._private, self.issuer = KEYS[kind](), issuer or (intermediate() if names else self)
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title or names[0])])
        start, end = map(in_days, days)
        public, serial = self._private.public_key(), x509.random_serial_number()
        builder = x509.CertificateBuilder(self.issuer.subject, self.subject, public, serial, start, end)
        builder = builder.add_extension(x509.BasicConstraints(not names, None), critical=True)
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative, names)), critical=False)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        self.signed = self.issuer._sign(builder)
        self.fingerprint = self.signed.fingerprint(hashes.SHA1()).hex().upper()
        self.der = self.signed.public_bytes(serialization.Encoding.DER)
        self.leaf, self.key = self.signed.public_bytes(PEM).decode(), self.key_as()
        self.chain = self.issuer.leaf
        self.pem = self.leaf + self.chain + self.key

    def _sign(self, builder):
        is_ed25519 = isinstance(self._private, ed25519.Ed25519PrivateKey)
        return builder.sign(self._private, None if is_ed25519 else hashes.SHA256())

    def ocsp_response(self, days=(-1, 1)):
        good, issuer = ocsp.OCSPCertStatus.GOOD, self.issuer
        builder = ocsp.OCSPResponseBuilder().responder_id(ocsp.OCSPResponderEncoding.HASH, issuer.signed)
        builder = builder.add_response(self.signed, issuer.signed, hashes.SHA1(), good, *map(in_days, days), None, None)
        return issuer._sign(builder).public_bytes(serialization.Encoding.DER)

    def crl(self, *serials, days=(-1, 9)):
        revoked = [x509.RevokedCertificateBuilder(serial, in_days(-1)).build() for serial in serials]
        builder = x509.CertificateRevocationListBuilder(self.subject, *map(in_days, days), [], revoked)
        return self._sign(builder).public_bytes(PEM).decode()

    def key_as(self, form=serialization.PrivateFormat.PKCS8, passphrase=None):
        encryption = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self._private.private_bytes(PEM, form, encryption).decode()


@functools.cache
def root():
    return Issued(title="Test Root")


@functools.cache
def intermediate():
    return Issued(title="Test Intermediate", issuer=root())


@functools.cache
def _context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=root().leaf)
    return context


def handshake(address, name, *options):
    """What `openssl s_client` says of one with a Unix socket."""
    command = ["openssl", "s_client", "-unix", address, "-servername", name, *options]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=20, check=False).stdout


def served(address, name):
    """The leaf that a Unix socket presents. The client trusts only the root, so the whole chain must come."""
    with socket(AF_UNIX) as plain:
        plain.settimeout(20)
        plain.connect(str(address))
        with _context().wrap_socket(plain, server_hostname=name) as connection:
            return connection.getpeercert(binary_form=True)

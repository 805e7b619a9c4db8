"""A certificate authority of the tests' own, and real handshakes."""

import datetime
import functools
import ssl
from socket import AF_UNIX, socket

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

PEM = serialization.Encoding.PEM
KEYS = {
    "ec": lambda: ec.generate_private_key(ec.SECP256R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "weak": lambda: rsa.generate_private_key(65537, 1024),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}


class Issued:
    """`days` are from now. Without names it is an authority."""

    def __init__(self, *names, issuer=None, title=None, kind="ec", days=(-1, 29.5)):
        self._private, self.issuer = KEYS[kind](), issuer or (intermediate() if names else self)
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title or names[0])])
        start, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=each) for each in days)
        public, serial = self._private.public_key(), x509.random_serial_number()
        builder = x509.CertificateBuilder(self.issuer.subject, self.subject, public, serial, start, end)
        builder = builder.add_extension(x509.BasicConstraints(not names, None), critical=True)
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
        self.signed = builder.sign(self.issuer._private, hashes.SHA256())
        self.fingerprint = self.signed.fingerprint(hashes.SHA1()).hex().upper()
        self.der = self.signed.public_bytes(serialization.Encoding.DER)
        self.leaf, self.key = self.signed.public_bytes(PEM).decode(), self.key_as()
        self.chain = self.issuer.leaf
        self.pem = self.leaf + self.chain + self.key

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


def served(address, name):
    """The leaf that a Unix socket presents. The client trusts only the root, so the whole chain must come."""
    with socket(AF_UNIX) as plain:
        plain.settimeout(20)
        plain.connect(str(address))
        with _context().wrap_socket(plain, server_hostname=name) as connection:
            return connection.getpeercert(binary_form=True)

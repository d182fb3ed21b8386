"""The certificates that an upstream's TLS certificate is verified against."""

import os
import ssl
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import wreq


@lru_cache(maxsize=64)
def load_trust_store(ca_file_pem: bytes | None) -> wreq.CertStore:
    """`ca_file_pem` replaces the default: the system bundle or `SSL_CERT_FILE`, plus `SSL_CERT_DIR`."""
    pem = ca_file_pem if ca_file_pem is not None else b"\n".join(_read_default_certificates())
    return wreq.CertStore.from_pem_stack(pem) if pem else wreq.CertStore(default_paths=True)


def _read_default_certificates() -> Iterator[bytes]:
    if bundle_path := ssl.get_default_verify_paths().cafile:
        yield Path(bundle_path).read_bytes()
    elif sys.platform != "linux":
        yield from _read_desktop_certificates()
    # A dict removes duplicates, since a hashed directory has a symbolic link beside each file.
    directories = filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))
    paths = {os.path.realpath(path): None for directory in directories for path in Path(directory).glob("*")}
    validator = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):  # the file is unreadable, or is not valid PEM
            validator.load_verify_locations(cafile=path)
            yield Path(path).read_bytes()


def _read_desktop_certificates() -> Iterator[bytes]:
    """Windows has no bundle, and its store gets a public root only on first use. Python on macOS may have neither."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    for certificate in context.get_ca_certs(binary_form=True):
        yield ssl.DER_cert_to_PEM_cert(certificate).encode()

"""Verifying an upstream's certificate: the system's trust store, `SSL_CERT_DIR` and `ca_file`."""

import os
import ssl
import subprocess
from unittest import mock

import pytest
import trustme

from probity.gateway.upstream import trust_store
from tests.support import wire_formats
from tests.support.processes import (
    require_program,
    start_gateway_process,
)
from tests.support.socket_upstream import build_config_with_alias_per_upstream, build_tls_context, serve_upstream

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")


@pytest.mark.slow
def test_the_systems_certificates_are_trusted_unless_ca_file_replaces_them(tmp_path):
    """The upstream's certificate is self-signed, as is common for a self-hosted model."""
    key, own_certificate, other_certificate = (tmp_path / name for name in ("key.pem", "own.pem", "other.pem"))
    arguments = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        own_certificate,
        "-subj",
        "/CN=localhost",
    ]
    subprocess.run(
        [require_program("openssl"), *arguments, "-addext", "subjectAltName=DNS:localhost"],
        check=True,
        capture_output=True,
    )
    trustme.CA().cert_pem.write_to_path(other_certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own_certificate, key)
    with serve_upstream(context) as server:
        files = {"m": {}, "own": {"ca_file": str(own_certificate)}, "other": {"ca_file": str(other_certificate)}}
        config = build_config_with_alias_per_upstream(
            **{name: {"url": server.url, **file} for name, file in files.items()}
        )
        with start_gateway_process(tmp_path, config, SSL_CERT_FILE=str(own_certificate)) as gateway:
            assert [gateway.post(PATH, BODY | {"model": name}).status_code for name in files] == [200, 200, 503]


def test_certificates_are_verified(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serve_upstream(build_tls_context(authority)) as server:
        trusted_upstream = {"url": server.url, "ca_file": str(tmp_path / "ca.pem")}
        config = build_config_with_alias_per_upstream(
            m=trusted_upstream,
            untrusted={"url": server.url},
            misnamed=trusted_upstream | {"url": server.url.replace("localhost", "127.0.0.1")},
        )
        with start_gateway_process(tmp_path, config) as gateway:
            responses = [gateway.post(PATH, BODY | {"model": name}) for name in config["models"]]
    assert [response.status_code for response in responses] == [200, 503, 503]
    assert ["TLS failed" in response.text for response in responses] == [False, True, True]
    assert len(server.received) == 1


@pytest.mark.slow
def test_ssl_cert_dir_is_trusted_beside_ssl_cert_file_unless_ca_file_replaces_both(tmp_path):
    directory_authority, file_authority = trustme.CA(), trustme.CA()
    (directory := tmp_path / "certificates").mkdir()
    (directory / "subdirectory").mkdir()
    (directory / "README").write_text("Not a certificate")
    (directory / "corrupt.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    (directory / "dangling.0").symlink_to("missing.pem")
    directory_authority.cert_pem.write_to_path(directory / "company.pem")
    file_authority.cert_pem.write_to_path(directory / "duplicate.pem")
    file_authority.cert_pem.write_to_path(bundle := tmp_path / "bundle.pem")
    environment = {"SSL_CERT_DIR": f"{tmp_path / 'missing'}{os.pathsep}{directory}", "SSL_CERT_FILE": str(bundle)}
    with (
        serve_upstream(build_tls_context(directory_authority)) as in_directory,
        serve_upstream(build_tls_context(file_authority)) as in_file,
        serve_upstream(build_tls_context(trustme.CA())) as untrusted,
    ):
        upstreams = {
            "directory": {"url": in_directory.url},
            "file": {"url": in_file.url},
            "untrusted": {"url": untrusted.url},
            "replaced": {"url": in_directory.url, "ca_file": str(bundle)},
        }
        config = build_config_with_alias_per_upstream(**upstreams)
        with start_gateway_process(tmp_path, config, **environment) as gateway:
            statuses = {name: gateway.post(PATH, BODY | {"model": name}).status_code for name in upstreams}
    assert statuses == {"directory": 200, "file": 200, "untrusted": 503, "replaced": 503}


def test_a_desktop_without_a_bundle_trusts_its_store_and_the_public_roots(monkeypatch):
    """`create_default_context` is what reads Windows' store, which a company's authority is added to."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setattr(ssl, "create_default_context", lambda: context)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: mock.Mock(cafile=None))
    monkeypatch.setattr(trust_store, "sys", mock.Mock(platform="win32"))
    with mock.patch.object(trust_store, "wreq") as mock_wreq:
        trust_store.load_trust_store.__wrapped__(None)
    (pem,) = mock_wreq.CertStore.from_pem_stack.call_args.args
    assert authority.cert_pem.bytes() in pem
    assert pem.count(b"BEGIN CERTIFICATE") > 100

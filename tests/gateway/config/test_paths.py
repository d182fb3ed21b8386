"""Every relative path in a config is resolved against the config directory, whatever the working directory is."""

from pathlib import Path

import pytest
import trustme

from probity.gateway.config.loader import ConfigError, ConfigSource
from probity.gateway.routing.table import RoutingTable
from tests.support.harness import build_alias, build_config
from tests.support.processes import write_config


@pytest.fixture
def config_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "config").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(directory))
    return directory


def load_from_config_directory(upstream=None, **sections):
    config = build_config({"m": build_alias("openai")}, upstreams={"openai": upstream or {}}, **sections)
    return ConfigSource(write_config(Path("config/probity.yaml"), config)).load()


@pytest.mark.parametrize("ca_file", ["ca.pem", "../config/ca.pem", "~/ca.pem"])
def test_ca_file_is_read_from_the_config_directory(config_directory, ca_file):
    expected = trustme.CA().cert_pem
    expected.write_to_path(config_directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path("ca.pem")
    (route,) = RoutingTable(load_from_config_directory({"ca_file": ca_file})).list_routes()
    assert route.connection.certificates == expected.bytes()


@pytest.mark.parametrize(
    ("setting", "value"), [("ca_file", "file"), ("api_key_file", "file"), ("api_key_command", ["./file"])]
)
def test_a_file_that_is_only_in_the_working_directory_is_rejected(config_directory, setting, value):
    trustme.CA().cert_pem.write_to_path("file")
    Path("file").chmod(0o700)
    with pytest.raises(ConfigError, match=rf"probity.yaml:\d+: upstreams.openai.{setting}: "):
        load_from_config_directory({"api_key": None, setting: value})


def test_a_ca_file_with_no_certificate_is_rejected(config_directory):
    (config_directory / "ca.pem").write_text("not PEM")
    with pytest.raises(ConfigError, match="ca_file: cannot be read as PEM certificates"):
        load_from_config_directory({"ca_file": "ca.pem"})


def test_state_dir_is_relative_to_the_config_directory(config_directory):
    assert load_from_config_directory(state_dir="state").state_dir == config_directory / "state"


@pytest.mark.parametrize(
    ("query", "expected_query"),
    [
        ("ssl_ca_certs=tls/ca%20file.pem&db=1", "ssl_ca_certs={}/tls/ca%20file.pem&db=1"),
        ("db=1&ssl_certfile=/tls/client.pem", "db=1&ssl_certfile=/tls/client.pem"),
    ],
)
def test_paths_in_redis_url_are_relative_to_the_config_directory(config_directory, query, expected_query):
    config = load_from_config_directory(redis_url=f"rediss://127.0.0.1:9?{query}")
    assert config.redis_url == f"rediss://127.0.0.1:9?{expected_query.format(config_directory)}"


@pytest.mark.parametrize(("value", "expected_value"), [("ca.pem", "{}/ca.pem"), ("system", "system")])
def test_paths_in_the_journal_url_are_relative_to_the_config_directory(config_directory, value, expected_value):
    prefix = "postgresql://user:p%40ss@127.0.0.1:9/db?sslmode=verify-full&sslrootcert="
    config = load_from_config_directory(journal={"url": prefix + value})
    assert config.journal.url == prefix + expected_value.format(config_directory)

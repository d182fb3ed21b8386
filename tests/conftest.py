"""Fixtures and guards for every test."""

import compileall
import ipaddress
import random
import sys
import time

import pytest
from hypothesis import HealthCheck, settings

from probity.gateway.core.randomness import RANDOM
from probity.gateway.simulator.app import Simulator
from probity.gateway.simulator.script import Script
from tests.support.processes import REPOSITORY_ROOT, serve_in_thread

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _assert_loopback_host(event, arguments):
    """Fail on a lookup of a remote host: an SDK without a base URL would call its real provider."""
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost"):
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        try:
            is_loopback = ipaddress.ip_address(host).is_loopback
        except ValueError:  # a host name
            is_loopback = False
        assert is_loopback, f"lookup of non-loopback host {host}"


sys.addaudithook(_assert_loopback_host)


def pytest_sessionstart():
    """Compile the source once. With PYTHONDONTWRITEBYTECODE set, every subprocess would compile it again."""
    for package_name in ("adapters", "decision", "dialects", "gateway"):
        compileall.compile_dir(REPOSITORY_ROOT / package_name, quiet=2)


@pytest.fixture(autouse=True)
def _seed_random():
    """Seed the global generator, and the one that the gateway uses for jitter, weights and sampling."""
    random.seed(1)
    RANDOM.seed(1)


@pytest.fixture(autouse=True)
def _check_clock_is_restored():
    """Fail the test that leaves `time` patched, instead of an unrelated later test."""
    original_functions = time.time, time.monotonic, time.sleep
    yield
    assert (time.time, time.monotonic, time.sleep) == original_functions


@pytest.fixture(scope="session")
def _simulator():
    simulator = Simulator()
    with serve_in_thread(simulator.app) as simulator.url:
        yield simulator


@pytest.fixture(scope="session")
def simulator_url(_simulator):
    return _simulator.url


@pytest.fixture
def simulator(_simulator):
    _simulator.latency, _simulator.script = 0, Script()
    for collection in (_simulator.call_counts, _simulator.faults, _simulator.received_requests):
        collection.clear()
    return _simulator

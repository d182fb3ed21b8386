"""The pytest plugin. Every pytest run loads it, so it imports the gateway only when a test uses the fixture."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .servers import SessionServers
    from .simulated_gateway import SimulatedGateway

_GATEWAY_KEY: "pytest.StashKey[SimulatedGateway]" = pytest.StashKey()


@pytest.fixture(scope="session")
def _probity_servers() -> "Iterator[SessionServers]":
    from .servers import start_servers

    with start_servers() as servers:
        yield servers


@pytest.fixture
def probity_gateway(request: pytest.FixtureRequest, _probity_servers: "SessionServers") -> "Iterator[SimulatedGateway]":
    """A Probity gateway on simulated providers, at `url`. A question without `set_answer` fails the test."""
    from .simulated_gateway import start_simulated_gateway

    with start_simulated_gateway(_probity_servers) as gateway:
        request.node.stash[_GATEWAY_KEY] = gateway
        yield gateway
        del request.node.stash[_GATEWAY_KEY]
    if report := gateway.pop_error_report():  # from another fixture's teardown, or a test that was not run
        pytest.fail(report, pytrace=False)


@pytest.hookimpl(hookwrapper=True)  # the newer `wrapper=True` would break every run of an older pytest
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Fail a test whose application caught the error for an unscripted question."""
    outcome = yield
    gateway = item.stash.get(_GATEWAY_KEY, None)
    if gateway and (report := gateway.pop_error_report()):
        if outcome.exception:
            outcome.exception.add_note(report)
        else:
            outcome.force_exception(pytest.fail.Exception(report, pytrace=False))

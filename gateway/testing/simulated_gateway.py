"""The object that the `probity_gateway` fixture gives to a test."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from starlette.datastructures import Headers
from starlette.types import Scope

from ...decision.errors import DecisionError
from ...decision.jsontext import parse_document
from ...dialects.registry import select_dialect
from ..server.app_factory import open_embedded_app
from ..simulator.app import FAULTS, Simulator
from .configs import AnyModelConfig, ConfigDict, build_default_config, load_redirected_config
from .request_capture import wrap_with_capture
from .scripted_answers import ScriptedAnswers
from .servers import SessionServers

_OWN_CALL_HEADER = "x-probity-fixture"
"""Marks the calls of the gateway at `url`, whose requests are already in `requests`."""


class SimulatedGateway:
    """A gateway whose providers are simulated. It accepts any key and any model name."""

    def __init__(self, servers: SessionServers, exit_stack: ExitStack) -> None:
        self.url = servers.gateway.url
        """The base URL for an SDK. OpenAI's takes `url + "/v1"`."""
        self.requests: list[Any] = []
        """The JSON body of each request to `url`, and of each call that a `probity.Client` made to a provider."""
        self._servers, self._exit_stack = servers, exit_stack
        self._answers = ScriptedAnswers()
        self._simulator = Simulator(source=self._answers.find_answers)
        self._upstream_keys: set[str] = set()
        """The API key of each simulated upstream, which is PROVIDER/NAME."""
        self._fault_changes: list[tuple[str, str]] = []
        self._call_counts: Counter[str] = Counter()
        servers.simulator.app = wrap_with_capture(self._simulator.app, self._record_call)
        self._start_gateway()

    @property
    def call_counts(self) -> Mapping[str, int]:
        """The number of calls that each provider has received, including failed ones."""
        return dict(self._call_counts)

    @property
    def errors(self) -> list[str]:
        """The missing and invalid answers that will fail the test. A test that expects one can clear this list."""
        return self._answers.errors

    def set_answer(self, question: str, answer: object, contains: str | None = None) -> None:
        """Answer the question with this name, pattern or instructions, if the content has the text `contains`.

        `answer` is a bool or a probability, an option's name, a level's label, a score, or a dict of probabilities.
        An answer with `contains` takes precedence, and then the latest one.
        """
        self._answers.add_rule(question, answer, contains)

    def set_fault(self, provider: str, fault: str | None) -> None:
        """Make a provider, or an upstream of `build_config`, fail. None or "none" ends the fault."""
        names = sorted({name for key in self._upstream_keys for name in key.split("/")})
        if provider not in names:
            raise ValueError(f"provider must be one of {', '.join(names)}, or in a built config; got {provider!r}")
        if fault is not None and fault not in FAULTS:
            raise ValueError(f"fault must be one of {', '.join(FAULTS)}; got {fault!r}")
        self._fault_changes.append((provider, fault or "none"))
        self._apply_faults()
        if self._call_counts:
            self._start_gateway()  # an open breaker or a Retry-After pause would hide the change

    def build_config(self, path: str | os.PathLike[str] | None = None) -> ConfigDict:
        """Return a config for `probity.Client` that calls the simulated providers, with a new temporary `state_dir`.

        It has the aliases and policies of the config file at `path`, or else those of the gateway at `url`.
        """
        simulator_url = self._servers.simulator.url
        config = load_redirected_config(path, simulator_url) if path else build_default_config(simulator_url)
        self._register_upstreams(config)
        state_directory = tempfile.TemporaryDirectory(prefix="probity-", ignore_cleanup_errors=True)
        return config | {"state_dir": self._exit_stack.enter_context(state_directory)}

    def pop_error_report(self) -> str | None:
        """Return `errors` as text, and clear them."""
        report = "\n".join(f"probity_gateway: {error}" for error in dict.fromkeys(self.errors))
        self.errors.clear()
        return report or None

    def _register_upstreams(self, config: ConfigDict) -> None:
        self._upstream_keys.update(upstream["api_key"] for upstream in config["upstreams"].values())
        self._apply_faults()

    def _apply_faults(self) -> None:
        self._simulator.faults = {
            key: fault for name, fault in self._fault_changes for key in self._upstream_keys if name in key.split("/")
        }

    def _start_gateway(self) -> None:
        """Serve a new gateway at `url`. The previous one finishes its requests, and is closed with the fixture."""
        fields = build_default_config(self._servers.simulator.url)
        self._register_upstreams(fields)
        for upstream in fields["upstreams"].values():
            upstream["headers"] = {_OWN_CALL_HEADER: "true"}
        app_context = self._servers.portal.wrap_async_context_manager(open_embedded_app(AnyModelConfig(**fields)))
        self._servers.gateway.app = wrap_with_capture(self._exit_stack.enter_context(app_context), self._record_request)

    def _record_call(self, scope: Scope, body: bytes) -> None:
        headers = Headers(scope=scope)
        key = headers.get("x-goog-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        self._call_counts[key.partition("/")[0]] += 1
        if _OWN_CALL_HEADER not in headers:
            self._record_request(scope, body)

    def _record_request(self, scope: Scope, body: bytes) -> None:
        try:
            self.requests.append(json.loads(body))
        except (ValueError, RecursionError):  # it is multipart, compressed or invalid
            self.requests.append(body)
        with suppress(DecisionError):
            request = select_dialect(scope["path"], dict(scope["headers"])).read_request(parse_document(body))
            self._answers.record_original_names(request)


@contextmanager
def start_simulated_gateway(servers: SessionServers) -> Iterator[SimulatedGateway]:
    with ExitStack() as exit_stack:
        try:
            yield SimulatedGateway(servers, exit_stack)
        finally:
            for server in (servers.gateway, servers.simulator):
                server.app = None
                servers.portal.call(server.cancel_requests)

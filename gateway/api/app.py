"""The ASGI application. It dispatches each request to the handlers of the current config.

A reload replaces the handlers. Requests in flight finish on the handlers that they started with.
"""

from collections.abc import Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...dialects.registry import find_dialect_by_path
from ...dialects.typesafe import TYPESAFE
from ..config.schema import Config
from ..core.request_id import resolve_request_id
from ..pipeline.pipeline import Pipeline
from ..pipeline.services import Services
from ..telemetry.recorder import RequestRecorder
from . import responses
from .authentication import Authenticator
from .decisions import DecisionEndpoint, get_route_path
from .routes import AuxiliaryRoutes


class GatewayApp:
    def __init__(
        self,
        config: Config,
        services: Services,
        recorder: RequestRecorder,
        *,
        simulated: bool = False,
        on_configure: Callable[[Pipeline], None] = lambda _pipeline: None,
    ) -> None:
        """`on_configure` receives the pipeline of this config, and that of each later one."""
        self._recorder, self._simulated, self._on_configure = recorder, simulated, on_configure
        self.is_draining = False
        self._install_handlers(Pipeline(config, services), Authenticator(config))

    def reconfigure(self, config: Config, authenticator: Authenticator | None = None) -> None:
        """Apply `config`. Pass `authenticator` if it was already built from `config` off the event loop."""
        self._install_handlers(
            Pipeline(config, self.pipeline.services, self.pipeline), authenticator or Authenticator(config)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and find_dialect_by_path(get_route_path(scope)):
            await self._decision_app(scope, receive, send)
            return

        async def send_with_request_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                # TypeSafe's SDK reads its own id header on these routes too, and the SDK is unknown here.
                request_id = resolve_request_id(dict(scope["headers"]).get(b"x-request-id"))
                message["headers"] = [*message["headers"], *responses.build_request_id_headers(request_id, TYPESAFE)]
            await send(message)

        await self._auxiliary_app(scope, receive, send_with_request_id)  # also handles lifespan events

    def _install_handlers(self, pipeline: Pipeline, authenticator: Authenticator) -> None:
        config = pipeline.config
        routes = AuxiliaryRoutes(
            pipeline, authenticator, self._recorder, lambda: not self.is_draining, simulated=self._simulated
        )
        self._auxiliary_app = _wrap_with_cors(routes.build_app(), config)
        self._decision_app = _wrap_with_cors(DecisionEndpoint(pipeline, authenticator, self._recorder), config)
        self.pipeline = pipeline
        self._on_configure(pipeline)


def _wrap_with_cors(app: ASGIApp, config: Config) -> ASGIApp:
    if not config.server.cors_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=config.server.cors_origins,
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        expose_headers=responses.EXPOSED_HEADERS,
    )

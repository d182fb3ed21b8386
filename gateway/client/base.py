"""What `Client` and `AsyncClient` share: everything but the way to wait."""

import weakref
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...decision.errors import DecisionError
from ...dialects.dialect import Dialect
from ...dialects.registry import DIALECTS
from ..config.embedded import ConfigArgument, load_embedded_config
from ..config.loader import ConfigError
from ..config.schema import Config
from ..core.caller import Caller, build_command_caller
from ..core.request_id import REQUEST_ID_PATTERN, generate_request_id
from .embedded_gateway import CallGroup, SerializedCall, open_gateway
from .gateway_thread import GatewayThread
from .job import Job
from .messages import Call, DialectName, Reply, copy_with_request_id, serialize_argument

DEFAULT_CONCURRENCY = 16
_WINDOW_SIZE_FACTOR = 4


class CallJob(Job[Reply | DecisionError]):
    def __init__(self, request_id: str) -> None:
        super().__init__()
        self._request_id = request_id

    def set_error(self, error: BaseException) -> None:
        """Store a DecisionError as the result, so that `decide_many` still yields the replies after it."""
        if isinstance(error, DecisionError):
            self.set_result(copy_with_request_id(error, self._request_id))
        else:
            super().set_error(error)


class CallWindow:
    """The jobs of one `decide_many` that are not yet yielded, oldest first."""

    def __init__(self, concurrency: int, dialect: DialectName | None, *, should_retry: bool) -> None:
        self.group = CallGroup(_validate_count("concurrency", concurrency), should_retry=should_retry)
        self.dialect = find_dialect(dialect)
        self.max_size = _WINDOW_SIZE_FACTOR * concurrency
        """It exceeds `concurrency`, so that calls continue while the oldest is slow."""
        self.jobs: deque[CallJob] = deque()


class BaseClient:
    def __init__(
        self,
        config: ConfigArgument = None,
        *,
        key_name: str | None = None,
        max_in_flight: int = 128,
    ) -> None:
        """Load `config`: a path, a dict, or None for `probity.yaml` or else the environment's provider keys.

        `key_name` selects one of the config's `keys`, whose budgets, limits and permissions then apply. Calls of
        `decide` beyond `max_in_flight` wait for a slot. Raises ConfigError.
        """
        loaded_config = load_embedded_config(config)
        max_in_flight = min(_validate_count("max_in_flight", max_in_flight), loaded_config.limits.max_in_flight)
        self._default_group = CallGroup(max_in_flight)
        self._thread = GatewayThread(partial(open_gateway, loaded_config, _build_caller(loaded_config, key_name)))
        weakref.finalize(self, self._thread.request_stop).atexit = False

    def _submit_open(self) -> Job[None]:
        return self._thread.submit(_return_none)

    def _submit_call(self, item: Mapping[str, Any] | Call, dialect: Dialect | None, group: CallGroup) -> CallJob:
        request, request_id, user = item if isinstance(item, Call) else (item, None, None)
        if request_id is None:
            request_id = generate_request_id()
        job = CallJob(request_id)
        try:
            _validate_call(request, request_id, user)
            call = SerializedCall(serialize_argument(request, "request"), dialect, request_id, user)
        except DecisionError as error:
            job.set_error(error)
        else:
            self._thread.submit(lambda gateway: gateway.decide(call, group), job)
        return job

    def _submit_feedback(self, request_id: str, labels: Mapping[str, Any], alias: str | None) -> Job[None]:
        body = serialize_argument({"request_id": request_id, "labels": labels, "alias": alias}, "feedback")
        return self._thread.submit(lambda gateway: gateway.send_feedback(body))


async def _return_none(_gateway: object) -> None:
    return None


def find_dialect(name: DialectName | None) -> Dialect | None:
    if name is not None and name not in DIALECTS:
        raise ValueError(f"dialect must be one of {', '.join(DIALECTS)}, got {name!r}")
    return DIALECTS[name] if name else None


def validate_requests(requests: object) -> None:
    if isinstance(requests, Mapping | Call | str | bytes):
        raise TypeError(f"requests must be an iterable of requests, got one {type(requests).__name__}")


def _validate_count(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, got {value!r}")
    return value


def _validate_call(request: object, request_id: object, user: object) -> None:
    if not isinstance(request, dict | Mapping):
        message = f"The request must be a dict, got {type(request).__name__}."
    elif not (
        isinstance(request_id, str) and request_id.isascii() and REQUEST_ID_PATTERN.fullmatch(request_id.encode())
    ):
        message = "request_id must be a string of 1 to 256 printable ASCII characters, with no space."
    elif not (user is None or isinstance(user, str)):
        message = f"user must be a string, got {type(user).__name__}."
    else:
        return
    raise DecisionError("invalid_request", message)


def _build_caller(config: Config, key_name: str | None) -> Caller:
    if key_name is None:
        return build_command_caller("client", is_low_priority=False)
    if key_name not in config.keys:  # the message omits the value, which may be a key given by mistake
        raise ConfigError(f"key_name must be a name under the config's keys: {', '.join(config.keys) or 'it has none'}")
    key = config.keys[key_name]
    return Caller.from_config(key_name, next(iter(key.digests)), key)

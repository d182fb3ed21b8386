"""Probity: a gateway for decision APIs.

`Client` and `AsyncClient` run it inside a Python program, and `Probity` is its ASGI application.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Call", "Client", "ConfigError", "DecisionError", "Probity", "Reply"]

if TYPE_CHECKING:
    from .decision.errors import DecisionError
    from .gateway.client.async_client import AsyncClient
    from .gateway.client.messages import Call, Reply
    from .gateway.client.sync_client import Client
    from .gateway.config.loader import ConfigError
    from .gateway.server.asgi import Probity
else:  # hidden from type checkers, which would otherwise accept any misspelled name
    _MODULES_BY_NAME = {
        "AsyncClient": ".gateway.client.async_client",
        "Call": ".gateway.client.messages",
        "Client": ".gateway.client.sync_client",
        "ConfigError": ".gateway.config.loader",
        "DecisionError": ".decision.errors",
        "Probity": ".gateway.server.asgi",
        "Reply": ".gateway.client.messages",
    }

    def __getattr__(name: str) -> object:
        """Import each name on first use, so that a program loads only the parts that it needs."""
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULES_BY_NAME[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

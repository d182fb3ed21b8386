"""Identifies the caller by its key. With no keys configured, only local programs may call."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from ...decision.errors import DecisionError
from ..config.hosts import is_loopback
from ..config.schema import Config
from ..core.caller import ANONYMOUS_CALLER, Caller

_HOST_HEADER_PATTERN = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")


class Authenticator:
    def __init__(self, config: Config) -> None:
        # Keys are looked up by digest, so the lookup time reveals nothing about a key.
        self.callers = {
            digest: Caller.from_config(name, digest, key) for name, key in config.keys.items() for digest in key.digests
        }
        self._allowed_origins = config.server.cors_origins

    def authenticate(self, headers: Sequence[tuple[bytes, bytes]]) -> Caller:
        """Return the caller that `headers` identify, or raise DecisionError."""
        if not self.callers:
            self._require_local_client(dict(headers))
            return ANONYMOUS_CALLER
        keys = set()
        for name, value in headers:
            if name == b"authorization":
                # Another scheme, such as Basic, is a proxy's credential and not a key.
                if value[:7].lower() == b"bearer " and (token := value[7:].strip()):
                    keys.add(token)
            elif name == b"x-goog-api-key" and value:
                keys.add(value)
        if not keys:
            raise DecisionError("unauthorized", "Send a key, as Authorization: Bearer KEY or as x-goog-api-key.")
        if len(keys) > 1:
            raise DecisionError("unauthorized", "The request carries two different keys.")
        if caller := self.callers.get(hashlib.sha256(keys.pop()).digest()):
            return caller
        raise DecisionError("unauthorized", "The key is not a configured gateway key.")

    def _require_local_client(self, headers: Mapping[bytes, bytes]) -> None:
        """Check Host and Origin: a web page can reach loopback too, directly or by DNS rebinding."""
        host = headers.get(b"host", b"").decode("latin-1")
        match = _HOST_HEADER_PATTERN.fullmatch(host)
        if not match or not is_loopback(match[1] or match[2]):
            raise DecisionError("forbidden", "With no keys set, the gateway answers only as localhost or 127.0.0.1.")
        origin = headers.get(b"origin")
        if origin is not None and origin.decode("latin-1") not in (f"http://{host}", *self._allowed_origins):
            raise DecisionError("forbidden", "With no keys set, web pages must be listed in server.cors_origins.")

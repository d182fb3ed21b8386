"""The state of one decision request that is known before its body is read."""

from collections.abc import Mapping

from msgspec import Struct

from ...dialects.dialect import BatchRoute, Dialect
from ..telemetry.summary import RequestSummary
from .connection import ClientConnection


class RequestHead(Struct, frozen=True, kw_only=True, gc=False):
    headers: Mapping[bytes, bytes]
    dialect: Dialect
    batch: BatchRoute | None
    connection: ClientConnection
    summary: RequestSummary

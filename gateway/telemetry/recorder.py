"""Passes each finished request to the log, the metrics, the traces and the console's recent requests."""

import logging
import os
from collections import deque
from typing import TYPE_CHECKING

import anyio.to_thread

from .log import RequestLog
from .metrics import Metrics
from .summary import RequestSummary

if TYPE_CHECKING:
    from .otel import OtelExporter

MAX_RECENT_REQUESTS = 1000


class RequestRecorder:
    def __init__(self, metrics: Metrics, request_log: RequestLog, *, exports_otel: bool = True) -> None:
        self.recent_requests: deque[RequestSummary] = deque(maxlen=MAX_RECENT_REQUESTS)
        self._metrics, self._request_log = metrics, request_log
        self._otel_exporter = _create_otel_exporter(metrics) if exports_otel else None

    @property
    def pushes_metrics(self) -> bool:
        return self._otel_exporter is not None and _is_export_enabled("METRICS")

    def record_request(self, summary: RequestSummary, traceparent: bytes | None) -> None:
        self.recent_requests.append(summary)
        self._metrics.deferred_calls.add(self._export_summary, summary, traceparent)

    async def close(self) -> None:
        self._metrics.deferred_calls.flush()
        if self._otel_exporter:
            await anyio.to_thread.run_sync(self._otel_exporter.close)

    def _export_summary(self, summary: RequestSummary, traceparent: bytes | None) -> None:
        self._request_log.log_request(summary)
        self._metrics.record_request(summary)
        if self._otel_exporter:
            self._otel_exporter.record_request(summary, traceparent)


def _is_export_enabled(signal_type: str) -> bool:
    exporter = os.environ.get(f"OTEL_{signal_type}_EXPORTER")
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal_type}_ENDPOINT") or os.environ.get(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    return exporter == "otlp" or bool(endpoint and not exporter)


def _create_otel_exporter(metrics: Metrics) -> "OtelExporter | None":
    should_export_traces, should_export_metrics = _is_export_enabled("TRACES"), _is_export_enabled("METRICS")
    if not (should_export_traces or should_export_metrics) or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    logger = logging.getLogger("probity")
    if (protocol := os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")) != "http/protobuf":
        logger.error("OpenTelemetry is disabled: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, got %r", protocol)
        return None
    try:
        from .otel import OtelExporter
    except ImportError:
        logger.error("OpenTelemetry is disabled: OTEL_ variables are set, but Probity's otel extra is not installed")
        return None
    return OtelExporter(metrics, should_export_traces=should_export_traces, should_export_metrics=should_export_metrics)

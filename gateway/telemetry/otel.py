"""Exports traces and metrics over OTLP/HTTP, configured by the standard variables. Needs the `otel` extra.

Spans are built from a finished `RequestSummary`, so no tracing code runs inside a request.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterable

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .. import __version__
from ..core.interface import Attempt
from .metrics import LATENCY_BUCKETS, Metrics
from .summary import RequestSummary

_OPERATION = "decide"
_SDK_QUEUE_LOGGER = logging.getLogger("opentelemetry.sdk._shared_internal")
_PROVIDER_NAMES = {"gemini": "gcp.gemini", "azure-openai": "azure.ai.openai"}


class OtelExporter:
    def __init__(self, metrics: Metrics, *, should_export_traces: bool, should_export_metrics: bool) -> None:
        detected_resource = Resource.create({"service.version": __version__})
        is_named = not str(detected_resource.attributes["service.name"]).startswith("unknown_service")
        resource = detected_resource if is_named else detected_resource.merge(Resource({"service.name": "probity"}))
        # Workers must not overwrite each other's series.
        resource = Resource({"service.instance.id": f"{socket.gethostname()}-{os.getpid()}"}).merge(resource)

        self._tracer_provider = (
            TracerProvider(resource=resource, shutdown_on_exit=False) if should_export_traces else None
        )
        if self._tracer_provider:
            self._tracer_provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
            self._tracer = self._tracer_provider.get_tracer("probity", __version__)
            self._on_drop = metrics.dropped("spans").inc
            _SDK_QUEUE_LOGGER.filters.insert(0, self._count_dropped_span)  # before the SDK's filter of repeats

        readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if should_export_metrics else []
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        meter = self._meter_provider.get_meter("probity", __version__)
        self._latency = meter.create_histogram(
            "probity_request_duration_seconds", "s", explicit_bucket_boundaries_advisory=LATENCY_BUCKETS
        )
        for family in metrics.registry.collect():
            if family.type == "counter":
                meter.create_observable_counter(family.name, [_build_metric_callback(metrics, f"{family.name}_total")])
            elif family.type == "gauge":
                meter.create_observable_gauge(family.name, [_build_metric_callback(metrics, family.name)])

    def record_request(self, summary: RequestSummary, traceparent: bytes | None) -> None:
        self._latency.record(summary.seconds, {"alias": summary.alias})
        if not self._tracer_provider:
            return
        clock_offset_ns = time.time_ns() - time.monotonic_ns()

        def to_epoch_ns(monotonic_seconds: float) -> int:
            return int(monotonic_seconds * 1e9) + clock_offset_ns

        # Only traceparent: tracestate and baggage are a caller's free text.
        parent = TraceContextTextMapPropagator().extract({"traceparent": (traceparent or b"").decode("latin-1")})
        attributes = {f"probity.{name}": value for name, value in summary.build_log_fields().items()}
        attributes["http.response.status_code"] = summary.status
        span = self._tracer.start_span(
            "decision", parent, trace.SpanKind.SERVER, attributes, start_time=to_epoch_ns(summary.started)
        )
        span_context = trace.set_span_in_context(span)
        for attempt in summary.trail:
            if attempt.skip_reason:
                span.add_event(
                    "skipped",
                    {"probity.target": attempt.target, "probity.reason": attempt.skip_reason},
                    to_epoch_ns(attempt.started),
                )
                continue
            # A name that the caller chose is free text, so it stays out of telemetry.
            model = "*" if attempt.target.endswith("/*") else attempt.model
            attempt_span = self._tracer.start_span(
                f"{_OPERATION} {model}",
                span_context,
                trace.SpanKind.CLIENT,
                _build_gen_ai_attributes(attempt, model),
                start_time=to_epoch_ns(attempt.started),
            )
            if attempt.outcome != "ok":
                attempt_span.set_status(trace.StatusCode.ERROR, attempt.rule or attempt.outcome)
            attempt_span.end(to_epoch_ns(attempt.started + attempt.seconds))
        if summary.status >= 500:
            span.set_status(trace.StatusCode.ERROR, summary.error)
        span.end(to_epoch_ns(summary.started + summary.seconds))

    def close(self) -> None:
        if self._tracer_provider:
            self._tracer_provider.shutdown()
            _SDK_QUEUE_LOGGER.removeFilter(self._count_dropped_span)
        self._meter_provider.shutdown()

    def _count_dropped_span(self, record: logging.LogRecord) -> bool:
        """A log filter that passes every record. The SDK reports a drop from its queue only in a log message."""
        if str(record.msg).startswith("Queue full"):
            self._on_drop()
        return True


def _build_gen_ai_attributes(attempt: Attempt, model: str) -> dict[str, str | float]:
    """Follow OpenTelemetry's generative AI conventions, which allow custom operation and provider names."""
    attributes: dict[str, str | float] = {
        "gen_ai.operation.name": _OPERATION,
        "gen_ai.provider.name": _PROVIDER_NAMES.get(attempt.provider, attempt.provider),
        "gen_ai.request.model": model,
        "probity.target": attempt.target,
        "probity.outcome": attempt.outcome,
    }
    if attempt.model_version is not None:
        attributes["gen_ai.response.model"] = attempt.model_version
    if attempt.input_tokens:
        attributes["gen_ai.usage.input_tokens"] = attempt.input_tokens
        attributes["gen_ai.usage.output_tokens"] = attempt.output_tokens
    if attempt.outcome != "ok":
        attributes["error.type"] = attempt.outcome
    return attributes


def _build_metric_callback(metrics: Metrics, sample_name: str) -> Callable[[CallbackOptions], Iterable[Observation]]:
    """Return a callback that reads a Prometheus metric, so that each metric is defined once."""

    def observe(_options: CallbackOptions) -> Iterable[Observation]:
        for family in metrics.registry.restricted_registry([sample_name]).collect():
            yield from (Observation(sample.value, sample.labels) for sample in family.samples)

    return observe

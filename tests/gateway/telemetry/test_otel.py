"""The traces and metrics that a real process exports, and the absence of secrets from all its telemetry."""

import json

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import http_client, serve_in_thread, start_gateway_process, wait_until

MARKER = "zqmarker"
TRACE_ID, PARENT_SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def build_collector_app(received):
    async def collect(request):
        received.setdefault(request.path_params["signal"], []).append(await request.body())
        return Response()

    return Starlette(routes=[Route("/v1/{signal}", collect, methods=["POST"])])


async def respond_with_echoed_request(request):
    """Respond as an upstream that repeats the key and the prompt in every field of its error."""
    body = await request.json()
    echoed_text = f"{request.headers.get('authorization')} {json.dumps(body)}"
    status = int(body["model"].partition("-")[0])
    if status == 200:
        return Response(f'{{"{MARKER}": 1, "{MARKER}": 2}}')
    return JSONResponse(
        {"error": {"message": echoed_text, "code": MARKER, "type": MARKER}, "detail": echoed_text}, status
    )


def test_each_attempt_has_a_span_in_the_callers_trace(tmp_path, simulator):
    received = {}
    simulator.faults["typesafe"] = "down"
    config = build_config({"m": build_alias("typesafe", "openai")}, simulator.url)
    with (
        serve_in_thread(build_collector_app(received)) as endpoint,
        start_gateway_process(tmp_path, config, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as gateway,
    ):
        gateway.post(
            "/v1/decisions", wire_formats.build_request_body("openai"), traceparent=f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01"
        )
    batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in received["traces"]]
    failed, answered, root = (span for batch in batches for span in batch.scope_spans[0].spans)
    attributes = {attribute.key: attribute.value.string_value for attribute in answered.attributes}
    assert answered.name == f"decide {attributes['gen_ai.request.model']}"
    assert attributes["gen_ai.response.model"] == attributes["gen_ai.request.model"] + "-simulated"
    assert {"gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.usage.input_tokens"} <= attributes.keys()
    assert "error.type" in {attribute.key for attribute in failed.attributes}
    assert root.trace_id.hex() == TRACE_ID
    assert root.parent_span_id.hex() == PARENT_SPAN_ID
    assert failed.parent_span_id == root.span_id
    assert answered.parent_span_id == root.span_id
    assert failed.status.message == "unavailable"
    assert answered.status.message == ""
    assert (
        root.start_time_unix_nano
        <= failed.end_time_unix_nano
        <= answered.start_time_unix_nano
        <= root.end_time_unix_nano
    )
    metrics = (
        ExportMetricsServiceRequest.FromString(received["metrics"][-1]).resource_metrics[0].scope_metrics[0].metrics
    )
    attempts = next(metric for metric in metrics if metric.name == "probity_attempts")
    assert [point.as_double for point in attempts.sum.data_points] == [1, 1]


@pytest.mark.slow
def test_a_blocked_trace_sink_drops_spans_and_fails_no_request(tmp_path, simulator):
    async def block_until_disconnect(request):
        await request.body()
        await request.receive()
        return Response()

    queue_variables = {
        "OTEL_BSP_MAX_QUEUE_SIZE": "4",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
    }
    with (
        serve_in_thread(Starlette(routes=[Route("/", block_until_disconnect, methods=["POST"])])) as endpoint,
        start_gateway_process(
            tmp_path,
            build_config({"m": build_alias("openai")}, simulator.url),
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{endpoint}/",
            **queue_variables,
        ) as gateway,
    ):
        assert {
            gateway.post("/v1/decisions", wire_formats.build_request_body("openai")).status_code for _ in range(30)
        } == {200}
        assert gateway.get_metric('telemetry_dropped_total{sink="spans"') > 0


def test_keys_and_content_appear_in_no_telemetry_or_error(tmp_path):
    received, responses = {}, []
    questions = {"q": ("choice", MARKER, {MARKER: MARKER, "b": ""})}
    with (
        serve_in_thread(build_collector_app(received)) as endpoint,
        serve_in_thread(
            Starlette(routes=[Route("/{path:path}", respond_with_echoed_request, methods=["POST"])])
        ) as url,
    ):
        upstreams = {"typesafe": {"api_key": f"{MARKER}-upstream", "url": f"{url}/?key={MARKER}"}}
        keys = {"app": {"key": f"{MARKER}-caller", "admin": True}}
        config = build_config(
            {"*": {"targets": [{"upstream": "typesafe"}], "max_attempts": 1}}, url, upstreams, keys=keys
        )
        with start_gateway_process(
            tmp_path, config, "--log-format", "json", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint
        ) as gateway:
            for dialect, path in wire_formats.PATHS.items():
                for status in (200, 400, 401, 403, 404, 422, 429, 500):
                    body = wire_formats.build_request_body(dialect, questions, MARKER, f"{status}-{MARKER}")
                    responses.append(
                        gateway.post(f"{path}?{MARKER}", body, f"{MARKER}-caller", tracestate=f"a={MARKER}")
                    )
                responses.append(gateway.post(path, body, f"{MARKER}-wrong"))
                responses.append(gateway.post(path, body | {"questions": {"q": {"type": MARKER}}}, f"{MARKER}-caller"))
            for page in ("/metrics", "/console/status", "/v1/decision-models"):
                responses.append(
                    http_client.get(
                        gateway.url + page, headers={"x-goog-api-key": f"{MARKER}-caller"}
                    ).raise_for_status()
                )
            wait_until(lambda: gateway.log.count('"message":"request"') == 10 * len(wire_formats.PATHS))
    assert set(received) == {"traces", "metrics"}
    assert all(json.loads(line) for line in gateway.log.splitlines())
    assert [response.text for response in responses if MARKER in f"{response.text}{response.headers.raw}"] == []
    assert MARKER not in gateway.log + repr(received)

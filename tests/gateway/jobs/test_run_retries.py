"""The retries of `probity run` during outages, rate limits and permanent errors. The clock is virtual."""

import math
import time
from typing import NamedTuple

import httpx
import pytest

from probity.gateway.core.caller import ANONYMOUS_CALLER
from probity.gateway.datasets.output_formats import JsonLinesFormat
from probity.gateway.datasets.requests import JsonLinesDataset
from probity.gateway.jobs.resume import ResumableOutput
from probity.gateway.jobs.runner import run_rows
from probity.gateway.jobs.session import JobSession
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.sheets import build_request_line, parse_jsonl
from tests.support.virtual_clock import use_virtual_clock

ROW_COUNT = 60
PROBE_ROW_NUMBER = math.inf


class RunResult(NamedTuple):
    written_count: int
    error_codes: dict[int, str]
    sent_rows: list[int]
    is_stopped: bool
    seconds: float


def get_row_number(request_body):
    return int(request_body["state"]) if request_body["state"].isdigit() else PROBE_ROW_NUMBER


@pytest.fixture
def run_job(tmp_path):
    input_path, output_path = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    input_path.write_text("".join(build_request_line(content=str(number)) + "\n" for number in range(1, ROW_COUNT + 1)))

    async def run_or_resume(respond=None, rpm=None):
        """`respond` receives the row number and the elapsed seconds, and returns a response or None for the default."""
        dataset, started_at = JsonLinesDataset(input_path, "in.jsonl", None, 10_000), time.monotonic()
        async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
            if respond:
                gateway["typesafe"].respond = lambda body: respond(get_row_number(body), time.monotonic() - started_at)
            session = JobSession(gateway.app.pipeline, ANONYMOUS_CALLER, rpm)
            with ResumableOutput(output_path, input_path, JsonLinesFormat(dataset), {}).open() as writer:
                await run_rows(session, dataset, writer, concurrency=4)
        rows = parse_jsonl(output_path.read_text())
        assert [row["line"] for row in rows] == list(range(1, len(rows) + 1))
        return RunResult(
            written_count=len(rows),
            error_codes={row["line"]: row["error"]["code"] for row in rows if "error" in row},
            sent_rows=[row for row in map(get_row_number, gateway["typesafe"].bodies) if row != PROBE_ROW_NUMBER],
            is_stopped=bool(session.fatal_error),
            seconds=time.monotonic() - started_at,
        )

    return run_or_resume


@pytest.mark.parametrize(
    ("status", "headers", "first_failing_row", "outage_seconds", "max_extra_calls"),
    [
        (429, {"retry-after": "30"}, 1, 50, 8),
        (429, {}, 1, 50, 280),
        (503, {}, 1, 5, 60),
        pytest.param(503, {}, 20, 600, 1200, marks=pytest.mark.slow),
        (503, {"retry-after": "60"}, 20, 600, 50),
    ],
)
@use_virtual_clock
async def test_temporary_rate_limit_or_outage_fails_no_row(
    run_job, status, headers, first_failing_row, outage_seconds, max_extra_calls
):
    def respond(row, elapsed_seconds):
        is_failing = row >= first_failing_row and elapsed_seconds < outage_seconds
        return httpx.Response(status, headers=headers) if is_failing else None

    result = await run_job(respond)
    assert result.written_count == ROW_COUNT
    assert result.error_codes == {}
    assert len(result.sent_rows) - ROW_COUNT <= max_extra_calls


@pytest.mark.parametrize(
    ("status", "first_failing_row", "max_seconds"),
    [(401, 20, 1), (402, 20, 1), pytest.param(503, 20, 910, marks=pytest.mark.slow), (503, 1, 35)],
)
@use_virtual_clock
async def test_permanent_failure_stops_the_run_and_resuming_completes_it(
    run_job, status, first_failing_row, max_seconds
):
    stopped = await run_job(lambda row, _: httpx.Response(status, json={}) if row >= first_failing_row else None)
    assert stopped.is_stopped
    assert stopped.seconds < max_seconds
    assert len(stopped.error_codes) <= 4
    resumed = await run_job()
    assert resumed.written_count == ROW_COUNT
    assert resumed.error_codes == {}
    assert sorted(resumed.sent_rows) == list(range(first_failing_row, ROW_COUNT + 1))


@pytest.mark.parametrize(
    "failing_rows", [{7}, {ROW_COUNT}, {5, 25, 26, 50}, pytest.param(set(range(10, 50)), marks=pytest.mark.slow)]
)
@use_virtual_clock
async def test_row_specific_failure_blocks_no_other_row_and_is_retried_on_resume(run_job, failing_rows):
    def respond(row, _elapsed_seconds):
        return httpx.Response(500) if row in failing_rows else httpx.Response(400, json={}) if row == 9 else None

    first = await run_job(respond)
    assert first.written_count == ROW_COUNT
    assert not first.is_stopped
    assert first.seconds < 90
    second = await run_job(respond)
    assert second.written_count == ROW_COUNT
    assert not second.is_stopped
    assert set(second.sent_rows) - {9} <= failing_rows
    assert second.error_codes == dict.fromkeys(failing_rows, "upstream_unavailable") | {9: "upstream_client_error"}
    recovered = await run_job()
    assert recovered.error_codes == {9: "upstream_client_error"}
    assert sorted(recovered.sent_rows) == sorted(failing_rows)


@use_virtual_clock
async def test_rpm_throttles_calls(run_job):
    assert (await run_job(rpm=120)).seconds == pytest.approx((ROW_COUNT - 1) / 2, abs=0.1)


@use_virtual_clock
async def test_stopped_run_skips_the_remaining_throttle_delays(run_job):
    assert (await run_job(lambda *_: httpx.Response(401, json={}), rpm=1)).seconds <= 61

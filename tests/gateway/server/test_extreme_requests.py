"""A real process serves or rejects each extreme request within a memory bound."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import extremes, wire_formats
from tests.support.extremes import EXTREME_REQUESTS, MIB
from tests.support.processes import PROBITY_COMMAND, start_gateway_process, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")]

SMALL_REQUEST = (wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe", model="typesafe"))


@pytest.fixture(scope="module")
def config():
    with extremes.start_upstream_process() as url:
        yield extremes.build_extremes_config(url)


@pytest.mark.parametrize("case", EXTREME_REQUESTS, ids=lambda case: case.name)
def test_a_request_uses_under_six_times_its_size_plus_50_mib(tmp_path, config, case):
    with start_gateway_process(tmp_path, config, program=PROBITY_COMMAND) as gateway:
        extremes.cap_memory(gateway.process)
        gateway.post(*SMALL_REQUEST)
        initial_bytes, response = gateway.get_memory_bytes(), case.send(gateway.url)
        assert response.status_code == case.status
        assert case.expected_message in response.text
        assert gateway.get_memory_bytes("VmHWM") - initial_bytes < case.memory_bound
        assert (gateway.get_metric("attempts_total") > 1) == (case.status == 200)
        assert gateway.get_metric('attempts_total{outcome="ok"') == gateway.get_metric("attempts_total")
    case.clear_cached_body()


def test_sixteen_concurrent_requests_stay_within_max_buffered_bytes(tmp_path, config):
    """Send the first seven cases, which need gigabytes without limits, and the three costliest that are served."""
    names = ("32 MiB of records, as zstd and to text", "a 23 MB image", "190 x 255 levels, from OpenAI")
    with start_gateway_process(tmp_path, config, program=PROBITY_COMMAND) as gateway, ThreadPoolExecutor(16) as pool:
        extremes.cap_memory(gateway.process)
        initial_bytes = gateway.get_memory_bytes()
        for case in (*EXTREME_REQUESTS[:7], *(extreme for extreme in EXTREME_REQUESTS if extreme.name in names)):
            assert case.memory_bound  # builds and caches the body before the threads start
            responses = list(pool.map(case.send, [gateway.url] * 16))
            case.clear_cached_body()
            # The bound is max_buffered_bytes, plus the request in the worker thread.
            assert gateway.get_memory_bytes("VmHWM") - initial_bytes < (512 + 250) * MIB, case.name
            outcomes = {(response.status_code, response.headers.get("x-probity-error")) for response in responses}
            assert {status for status, _ in outcomes - {(503, "overloaded")}} == {case.status}, case.name
        assert gateway.post(*SMALL_REQUEST).is_success
        wait_until(lambda: gateway.get_metric("buffered_bytes") == 0)

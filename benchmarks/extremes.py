"""Measures a new worker's memory growth for each extreme request, and the delay to its concurrent small calls."""

import signal
import time

from benchmarks.measurement import start_wrk, wait_for_wrk
from benchmarks.scenarios import Scenario
from benchmarks.subjects import BENCHMARK_COMMAND, OTHER_CORES_PREFIX, SUBJECT_CORE_PREFIX, Subject, use_other_cores
from tests.support import extremes
from tests.support.extremes import MIB
from tests.support.processes import start_gateway_process

SMALL_CALLS = Scenario("small calls beside", in_flight=1, pause_ms=2)


def measure_extreme(testbed, case):
    """The small calls use a separate upstream, so that their latency reflects only the worker."""
    bound_bytes = case.memory_bound
    with extremes.start_upstream_process(OTHER_CORES_PREFIX) as url, use_other_cores():
        config = extremes.build_extremes_config(url)
        config["upstreams"]["small"] = {"provider": "typesafe", "url": testbed.prepare_upstream_url(SMALL_CALLS)}
        config["models"]["m"] = {"targets": [{"upstream": "small"}]}
        with start_gateway_process(
            testbed.directory, config, program=[*SUBJECT_CORE_PREFIX, *BENCHMARK_COMMAND]
        ) as gateway:
            extremes.cap_memory(gateway.process)
            gateway.post(SMALL_CALLS.path, SMALL_CALLS.build_requests()[0])
            initial_bytes, wrk = (
                gateway.get_memory_bytes(),
                start_wrk(testbed, Subject(gateway.url), SMALL_CALLS, "m", 120),
            )
            time.sleep(0.3)
            status = case.send(gateway.url).status_code
            time.sleep(0.1)
            wrk.send_signal(signal.SIGINT)
            small_calls, growth_bytes = wait_for_wrk(wrk), gateway.get_memory_bytes("VmHWM") - initial_bytes
    case.clear_cached_body()
    assert status == case.status, f"{case.name}: expected status {case.status}, got {status}"
    assert not small_calls["errors"], f"{case.name}: {small_calls['errors']} concurrent calls failed"
    return {
        "status": status,
        "growth_mb": growth_bytes / MIB,
        "bound_mb": bound_bytes / MIB,
        "wait_ms": small_calls["max"],
    }

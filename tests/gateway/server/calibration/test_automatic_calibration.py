"""`calibration: auto` end to end, in real gateways, with no command. With -s it prints the figures that it checks."""

import math
import random
from contextlib import ExitStack
from statistics import fmean

import pytest
from starlette.responses import JSONResponse

from probity.gateway.journal.calibration_store import CalibrationKey
from tests.support import wire_formats
from tests.support.journals import open_database
from tests.support.paired_upstream import compute_rate_gaps, fetch_distributions, serve_paired_upstream
from tests.support.processes import serve_in_thread, start_gateway_process, wait_until
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC
from tests.support.replay import ReplayUpstream
from tests.support.sampled_journal import FRAUD_QUESTION

pytestmark = pytest.mark.slow

MAX_RATE_GAP = 5
REQUEST_COUNT, ROWS_PER_OUTAGE_REQUEST = 700, 10


def wait_for_full_map(gateway, reference_target, model):
    with open_database(gateway.config) as database:

        def has_full_map():
            calibration = database.calibrations.read_maps(CalibrationKey("m", reference_target))
            return calibration and any(item.model == model and item.row_count >= 500 for item in calibration.maps)

        wait_until(has_full_map, timeout=90)


def count_fits(gateways):
    return sum(gateway.log.count("Fitted the calibration of m") for gateway in gateways)


@REQUIRES_RECORDED_TRAFFIC
@pytest.mark.parametrize("fallback_index", [1, 2], ids=["two workers", "two replicas"])
def test_700_requests_calibrate_a_fallback_also_after_a_restart(tmp_path, request, fallback_index):
    def start_gateways(stack):
        return [stack.enter_context(start_gateway_process(directory, config)) for directory in directories]

    def measure_gaps(gateway):
        starts = range(0, len(outage_indexes), ROWS_PER_OUTAGE_REQUEST)
        bodies = [upstream.build_request_body(outage_indexes[start:][:ROWS_PER_OUTAGE_REQUEST]) for start in starts]
        served = [distribution for body in bodies for distribution in fetch_distributions(gateway, body)]
        return compute_rate_gaps(outage_rows, reference, served)

    uses_replicas = fallback_index == 2
    directories = [tmp_path / name for name in ("a", "b")[: 1 + uses_replicas]]
    for directory in directories:
        directory.mkdir()
    with serve_paired_upstream("ministries-36") as upstream:
        reference, fallback = upstream.models[0], upstream.models[fallback_index]
        outage_indexes, outage_rows = range(1, len(upstream.rows), 2), upstream.rows[1::2]
        targets = [{"upstream": model, "model": model} for model in (reference, fallback)]
        config = {
            "upstreams": upstream.build_upstream_configs(),
            "models": {"m": {"targets": targets, "calibration": "auto"}},
            "journal": {"url": request.getfixturevalue("postgres_url")} if uses_replicas else {},
            "server": {"workers": 1 if uses_replicas else 2},
        }
        with ExitStack() as stack:
            gateways = start_gateways(stack)
            for index in range(REQUEST_COUNT):
                body = upstream.build_request_body([2 * index])
                gateways[index % len(gateways)].post("/v1/systemone", body).raise_for_status()
            wait_for_full_map(gateways[0], f"{reference}/{reference}", fallback)
            print(f"\n{fallback}: {upstream.call_counts[fallback]} samples")
            upstream.down_models.add(reference)
            for gateway in gateways:
                wait_until(lambda gateway=gateway: max(measure_gaps(gateway).values()) < MAX_RATE_GAP)
            # One fit for each of 100 and 500 pairs, or one for both.
            assert wait_until(lambda: count_fits(gateways)) <= 2
            if uses_replicas:
                _, run_pg_ctl = request.getfixturevalue("postgres_server")
                run_pg_ctl("stop")
                stack.callback(run_pg_ctl, "start")
                wait_until(lambda: "The calibration of m cannot be updated" in gateways[0].log)
                assert max(measure_gaps(gateways[0]).values()) < MAX_RATE_GAP
        with ExitStack() as stack:
            gaps = [measure_gaps(gateway) for gateway in start_gateways(stack)]
    before = compute_rate_gaps(outage_rows, reference, [row.probabilities_by_model[fallback] for row in outage_rows])
    print(*(f"{rule}: {before[rule]:.1f} -> {gap:.1f}" for rule, gap in gaps[0].items()), count_fits(gateways), "fits")
    assert max(gap for replica_gaps in gaps for gap in replica_gaps.values()) < MAX_RATE_GAP


class SimulatedPair(ReplayUpstream):
    """Two models that see the logits in a request's `state`, one for each question. The fallback's scale can change."""

    def __init__(self):
        super().__init__(self._build_response)
        self.version, self.scale, self.offset, self.is_reference_down = "v1", 0.4, -0.5, False

    def _build_response(self, _path, body):
        logits, model = list(map(float, body["state"].split())), "r1"
        if body["model"] == "fallback":
            noise = random.Random(body["state"])
            logits, model = [self.scale * (x + noise.gauss(0, 0.5)) + self.offset for x in logits], self.version
        elif self.is_reference_down:
            return JSONResponse({"detail": "The model is down."}, 503)
        response_body = wire_formats.build_response_body(
            "typesafe", body, get_probability=lambda index: round(1 / (1 + math.exp(-logits[index])), 4)
        )
        return JSONResponse(response_body | {"model": model})


def test_maps_recover_from_a_new_version_and_preserve_a_shift_during_an_outage(tmp_path):
    threshold, rng, upstream = 0.85, random.Random(1), SimulatedPair()
    questions = {f"fraud_{index}": FRAUD_QUESTION["fraud"] for index in range(10)}

    def measure_action_rates(mean_logit, request_count=100):
        """Return the share of answers that pass `threshold`, as served and on the reference."""
        served, expected = [], []
        for _ in range(request_count):
            logits = [rng.gauss(mean_logit, 2) for _ in questions]
            body = wire_formats.build_request_body("typesafe", questions, " ".join(map(str, logits)))
            served += [yes >= threshold for _, yes in fetch_distributions(gateway, body)]
            expected += [1 / (1 + math.exp(-logit)) >= threshold for logit in logits]
        return fmean(served), fmean(expected)

    def is_new_map_serving():
        measure_action_rates(0, request_count=1)
        return gateway.get_metric('calibrated_answers_total{alias="m",map="ok"')

    with serve_in_thread(upstream) as url:
        names = "reference", "fallback"
        config = {
            "upstreams": {name: {"provider": "typesafe", "url": url, "api_key": "k"} for name in names},
            "models": {"m": {"targets": [{"upstream": name, "model": name} for name in names], "calibration": "auto"}},
            "journal": {},
        }
        with start_gateway_process(tmp_path, config) as gateway, open_database(gateway.config) as database:
            key = CalibrationKey("m", "reference/reference")

            def send_until_fitted():
                measure_action_rates(0, request_count=10)
                calibration = database.calibrations.read_maps(key)
                return calibration and [(m.model, m.row_count >= 500) for m in calibration.maps] == [
                    (upstream.version, True)
                ]

            wait_until(send_until_fitted, timeout=90)
            upstream.version, upstream.scale, upstream.offset = "v2", 2, 1.5
            wait_until(send_until_fitted, timeout=90)
            upstream.is_reference_down = True
            wait_until(is_new_map_serving)
            usual, shifted = measure_action_rates(0), measure_action_rates(2)
    print(f"\nserved and expected: usual {usual}, shifted {shifted}")
    assert usual[0] == pytest.approx(usual[1], abs=MAX_RATE_GAP / 100)
    assert shifted[0] == pytest.approx(shifted[1], abs=MAX_RATE_GAP / 100)
    assert shifted[0] > 2 * usual[0]

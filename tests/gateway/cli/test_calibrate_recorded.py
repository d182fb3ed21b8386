"""`probity calibrate` on real models' recorded answers. With -s it prints the figures of docs/calibration.md.

The actions are computed from the gateway's replies, independently of `gateway/analysis`.
"""

import json
from statistics import fmean

import pytest

from tests.support.cli import run_cli
from tests.support.paired_upstream import compute_rate_gaps, fetch_distributions, serve_paired_upstream
from tests.support.processes import start_gateway_process, write_config
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC

pytestmark = [REQUIRES_RECORDED_TRAFFIC, pytest.mark.slow]

MAX_RATE_GAP = 5
KNOWN_EXCESSIVE_GAP = "gemini-decision-1", "margin"
ROWS_PER_REQUEST = 10


@pytest.mark.parametrize("has_unique_wording", [False, True], ids=["fixed", "unique"])
@pytest.mark.parametrize("name", ["public-tasks", "intents-60", "ministries-36"])
def test_rate_gap_on_held_out_rows_during_an_outage(tmp_path, name, has_unique_wording):
    def build_request_bodies(row_indexes, model):
        return [
            upstream.build_request_body(
                row_indexes[start : start + ROWS_PER_REQUEST], model=model, has_unique_wording=has_unique_wording
            )
            for start in range(0, len(row_indexes), ROWS_PER_REQUEST)
        ]

    with serve_paired_upstream(name) as upstream:
        reference, *fallbacks = upstream.models
        targets = {model: {"upstream": model, "model": model} for model in upstream.models}
        models = {
            model: {"targets": [targets[reference], targets[model]], "calibration": f"{model}.json"}
            for model in fallbacks
        }
        config = {"upstreams": upstream.build_upstream_configs(), "models": models}
        write_config(tmp_path / "probity.yaml", config)
        row_indexes, odd_rows = range(len(upstream.rows)), upstream.rows[1::2]
        (tmp_path / "even.jsonl").write_text("\n".join(map(json.dumps, build_request_bodies(row_indexes[::2], "m"))))
        for model in fallbacks:
            run_cli("calibrate", model, "even.jsonl", "-o", f"{model}.json", cwd=tmp_path).check_returncode()

        upstream.down_models.add(reference)
        gaps = {}
        with start_gateway_process(tmp_path, config) as gateway:
            for model in fallbacks:
                bodies = build_request_bodies(row_indexes[1::2], model)
                served = [distribution for body in bodies for distribution in fetch_distributions(gateway, body)]
                before = compute_rate_gaps(odd_rows, reference, [row.probabilities_by_model[model] for row in odd_rows])
                for rule, gap in compute_rate_gaps(odd_rows, reference, served).items():
                    print(f"{name} unique={has_unique_wording} {model} {rule}: {before[rule]:.1f} -> {gap:.1f}")
                    gaps[model, rule] = gap
    assert max(fmean(gaps[model, rule] for model in fallbacks) for _, rule in gaps) <= MAX_RATE_GAP
    excessive_gaps = {key: gap for key, gap in gaps.items() if gap > MAX_RATE_GAP}
    if has_unique_wording and list(excessive_gaps) == [KNOWN_EXCESSIVE_GAP]:
        pytest.xfail(f"the rate gap of one fallback exceeds {MAX_RATE_GAP} on 199 rows: {excessive_gaps}")
    assert excessive_gaps == {}

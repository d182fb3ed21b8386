"""Evaluates deploy/alerts.yaml with promtool."""

import json
import subprocess

from tests.support.processes import REPOSITORY_ROOT, require_program


def test_model_change_and_fallback_alerts_fire_only_on_their_events(tmp_path):
    def build_series(target, version, rank, values):
        return {
            "series": f'probity_answers_total{{alias="a",target="{target}",version="{version}",rank="{rank}"}}',
            "values": values,
        }

    def expect_firing_alerts(minute, *names):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
        return {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": samples,
        }

    input_series = [
        build_series("jev/latest", "1", "first", "0+100x120 12000+0x180"),
        build_series("jev/latest", "2", "first", "_x120 0+100x180"),
        build_series("openai/luna", "1", "fallback", "_x240 0+50x60"),
    ]
    expectations = [
        expect_firing_alerts(10),
        expect_firing_alerts(110),
        expect_firing_alerts(130, "ProbityModelChanged"),
        expect_firing_alerts(200),
        expect_firing_alerts(270, "ProbityFallbacksRising"),
    ]
    tests = {
        "rule_files": [str(REPOSITORY_ROOT / "deploy/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": input_series, "promql_expr_test": expectations}],
    }
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    result = subprocess.run(
        [require_program("promtool"), "test", "rules", tmp_path / "tests.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

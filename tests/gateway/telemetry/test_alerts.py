"""`promtool test rules` on deploy/alerts.yaml, with synthetic series and with scrapes of a running gateway."""

import json
import signal
import subprocess

import pytest
import yaml

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import REPOSITORY_ROOT, require_program, start_gateway_process, wait_until

ALERTS_PATH = REPOSITORY_ROOT / "deploy/alerts.yaml"
EVENT_COUNTERS = {
    "ProbityBadNumbers": 'verification_failures_total{target="t",rule="sum",',
    "ProbityUpstreamMisconfigured": 'attempts_total{target="t",outcome="bad_key",',
    "ProbityKeySetAside": 'keys_set_aside_total{upstream="u",number="1",outcome="bad_key",',
    "ProbityReloadRefused": 'config_reloads_total{result="refused",',
    "ProbityTelemetryDropped": 'telemetry_dropped_total{sink="journal",',
    "ProbityUncalibratedAnswers": 'calibrated_answers_total{alias="a",target="t",map="no_map",',
}
FAILING_SAMPLES_ALERT = "ProbityFallbackFailingSamples"
BUDGET_ALERT = "ProbityBudgetNearlySpent"
COUNTERS_THAT_START_AT_ZERO = ("ProbityReloadRefused", "ProbityTelemetryDropped")
SUSTAINED_CONDITIONS = {
    "ProbityFailingRequests": {'requests_total{alias="a",status="503",code="upstream_unavailable",': "_x60 1+1x60"},
    "ProbityOverloaded": {
        'requests_total{alias="a",status="503",code="overloaded",': "_x60 1+1x60",
        'requests_total{alias="a",status="200",code="",': "0+1000x120",
    },
    "ProbityFallbacksRising": {'answers_total{alias="a",target="t",version="1",rank="fallback",': "_x60 1+1x60"},
    "ProbityTargetBenched": {'breaker_state{target="t",': "_x60 2x60"},
    "ProbityStoreDown": {'store_down{store="redis",': "_x60 1x60"},
}


def check_alerts(tmp_path, series, expected_alerts_by_minute):
    """`series` maps each series to its values, one a minute, in promtool's notation."""
    checks = [
        {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
        }
        for minute, names in expected_alerts_by_minute.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (path := tmp_path / "rule_tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS_PATH)], "tests": [test]}))
    result = subprocess.run([require_program("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def add_target_labels(series, scrapes="0x120"):
    """Complete each series name, and add the gauge that every successful scrape has."""
    series = series | {"in_flight{": scrapes}
    return {f'probity_{name}job="probity",instance="a"}}': values for name, values in series.items()}


def fetch_metrics(gateway):
    lines = gateway.get("/metrics").text.splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


def join_scrapes(initial_samples, final_samples):
    """Return series that have their initial values for 30 minutes, and then their final values."""
    return {
        name: f"{f'{initial_samples[name]}x29' if name in initial_samples else '_x30'} {value}x30"
        for name, value in final_samples.items()
        if name.partition("{")[0].endswith(("_total", "_in_flight", "_failing"))
    }


def test_every_alert_has_a_test():
    (group,) = yaml.safe_load(ALERTS_PATH.read_text())["groups"]
    tested_alerts = {*EVENT_COUNTERS, *SUSTAINED_CONDITIONS, "ProbityModelChanged", FAILING_SAMPLES_ALERT, BUDGET_ALERT}
    assert {rule["alert"] for rule in group["rules"]} == tested_alerts


@pytest.mark.parametrize(
    ("values", "scrapes"),
    [
        pytest.param("_x60 1x60", "0x120", id="new series"),
        pytest.param("0x59 1x60", "0x120", id="series at zero"),
        pytest.param("1x59 2x60", "0x120", id="second event"),
        pytest.param("_x60 1x60", "_x60 0x60", id="before the first scrape"),
    ],
)
@pytest.mark.parametrize("alert", EVENT_COUNTERS)
@pytest.mark.slow
def test_one_event_fires_the_alert_and_it_then_resolves(tmp_path, alert, values, scrapes):
    series = add_target_labels({EVENT_COUNTERS[alert]: values}, scrapes)
    check_alerts(tmp_path, series, {59: [], 60: [alert], 68: [alert], 80: []})


@pytest.mark.parametrize("alert", EVENT_COUNTERS)
def test_the_first_event_after_a_restart_fires_the_alert(tmp_path, alert):
    after_restart = "0x3" if alert in COUNTERS_THAT_START_AT_ZERO else "stale _x3"
    series = add_target_labels({EVENT_COUNTERS[alert]: f"1x55 {after_restart} 1x60"})
    check_alerts(tmp_path, series, {59: [], 60: [alert], 80: []})


@pytest.mark.parametrize("alert", EVENT_COUNTERS)
def test_failed_scrapes_do_not_fire_the_alert_for_an_old_event(tmp_path, alert):
    series = add_target_labels({EVENT_COUNTERS[alert]: "1x39 stale _x19 1x60"}, "0x39 stale _x19 0x60")
    check_alerts(tmp_path, series, {minute: [] for minute in range(30, 90)})


def test_one_answer_from_a_new_version_fires_the_alert(tmp_path):
    answers = 'answers_total{{alias="a",target="t",version="{}",rank="first",'
    series = add_target_labels({answers.format(1): "0+1x120", answers.format(2): "_x60 1x60"})
    check_alerts(tmp_path, series, {59: [], 60: ["ProbityModelChanged"], 100: []})


def test_a_target_that_fails_its_samples_fires_the_alert_until_one_succeeds(tmp_path):
    series = add_target_labels({'calibration_samples_failing{alias="a",target="t",': "0x59 1x39 0x20"})
    check_alerts(tmp_path, series, {59: [], 60: [FAILING_SAMPLES_ALERT], 99: [FAILING_SAMPLES_ALERT], 100: []})


@pytest.mark.parametrize(
    ("values", "expected_alerts_by_minute"),
    [
        pytest.param("0.79x59 0.8x60", {59: [], 60: [BUDGET_ALERT], 120: [BUDGET_ALERT]}, id="at 80%"),
        pytest.param("_x60 1.01x60", {59: [], 60: [BUDGET_ALERT]}, id="on the first scrape"),
        pytest.param("0.9x59 stale _x7 0.9x50", {61: [BUDGET_ALERT], 67: [BUDGET_ALERT]}, id="while spend is unread"),
        pytest.param("0.9x59 0x60", {59: [BUDGET_ALERT], 70: []}, id="until the period ends"),
    ],
)
def test_the_budget_alert_fires(tmp_path, values, expected_alerts_by_minute):
    series = add_target_labels({'budget_used_ratio{key="app",period="day",': values})
    check_alerts(tmp_path, series, expected_alerts_by_minute)


def test_the_ratios_of_replicas_and_periods_are_not_added(tmp_path):
    series = {
        f'probity_budget_used_ratio{{key="app",period="{period}",instance="{instance}"}}': "0.5x60"
        for period in ("day", "month")
        for instance in "ab"
    }
    check_alerts(tmp_path, series, {30: []})


def test_healthy_calibration_fires_no_alert(tmp_path):
    labels = 'alias="a",target="t",'
    series = {
        f"calibration_samples_failing{{{labels}": "0x120",
        f'calibration_samples_total{{{labels}outcome="ok",': "0+5x120",
        f'calibration_samples_total{{{labels}outcome="timeout",': "_x60 1x60",
        f'calibrated_answers_total{{{labels}map="ok",': "_x30 1+9x90",
        f'calibrated_answers_total{{{labels}map="other_version",': "_x60 1x60",
    }
    check_alerts(tmp_path, add_target_labels(series), {minute: [] for minute in range(0, 120, 5)})


@pytest.mark.slow
def test_calibration_alerts_fire_on_their_first_events_in_a_running_gateway(tmp_path, simulator):
    models = {
        "revoked": build_alias("typesafe", build_target("openai", model="gpt-6-luna+bad-key"), calibration="auto"),
        "unfitted": build_alias("openai", build_target("typesafe", reference=True), calibration="auto"),
    }
    with start_gateway_process(tmp_path, build_config(models, simulator.url, journal={}), "--workers", "2") as gateway:
        wait_until(lambda: all("samples_failing{" in gateway.get("/metrics").text for _ in range(20)))
        initial_samples = fetch_metrics(gateway)
        for model in models:
            gateway.post(wire_formats.PATHS["openai"], wire_formats.build_request_body("openai", model=model))
        wait_until(lambda: all(gateway.get_metric("calibration_samples_failing") for _ in range(20)))
        series = join_scrapes(initial_samples, fetch_metrics(gateway))
    check_alerts(tmp_path, series, {29: [], 30: [FAILING_SAMPLES_ALERT, "ProbityUncalibratedAnswers"]})


@pytest.mark.parametrize("alert", SUSTAINED_CONDITIONS)
def test_a_sustained_condition_fires_the_alert_the_first_time(tmp_path, alert):
    check_alerts(tmp_path, add_target_labels(SUSTAINED_CONDITIONS[alert]), {59: [], 72: [alert]})


@pytest.mark.parametrize("worker_count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_first_events_in_a_running_gateway_fire_their_alerts(tmp_path, simulator, worker_count):
    models = {
        "corrupt": build_alias(build_target("openai", model="gpt-6-luna+phantom")),
        "revoked": build_alias(build_target("typesafe", model="jev-latest+bad-key")),
    }
    config = build_config(models, simulator.url, upstreams={"typesafe": {"api_key": ["first-key", "second-key"]}})
    with start_gateway_process(tmp_path, config, "--workers", str(worker_count)) as gateway:
        wait_until(lambda: gateway.log.count("Listening") == worker_count)
        initial_samples = fetch_metrics(gateway)
        for model in models:
            gateway.post(wire_formats.PATHS["openai"], wire_formats.build_request_body("openai", model=model))
        gateway.config.write_text("not a config")
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.get_metric("requests_total") == 2 and gateway.get_metric("config_reloads_total"))
        final_samples = fetch_metrics(gateway)
    assert initial_samples['probity_config_reloads_total{result="refused"}'] == "0.0"
    assert initial_samples['probity_telemetry_dropped_total{sink="log"}'] == "0.0"
    assert "probity_in_flight" in initial_samples
    series = join_scrapes(initial_samples, final_samples)
    expected_alerts = [
        "ProbityBadNumbers",
        "ProbityKeySetAside",
        "ProbityReloadRefused",
        "ProbityUpstreamMisconfigured",
    ]
    check_alerts(tmp_path, series, {29: [], 30: expected_alerts, 50: []})

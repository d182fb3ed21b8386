"""`probity calibrate`, from a dataset and from the journal."""

import json
import random
import re
from statistics import fmean

import pytest

from probity.gateway.simulator.script import Script, SimulatedModel
from tests.support import sheets
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import start_gateway_process, wait_until, write_config
from tests.support.sheets import LABEL_OPTIONS, TABLE_OPTIONS

MODELS = {
    "first": SimulatedModel(skill=1.2),
    "equal": SimulatedModel(skill=1.2, overconfidence=1.7),
    "weaker": SimulatedModel(skill=1, overconfidence=2.5),
}
FIRST, EQUAL, WEAKER = (
    build_target("typesafe", model="first"),
    build_target("openai", model="equal"),
    build_target("gemini", model="weaker"),
)
# The simulator's noise is independent for each question, so each question is a separate trial.
QUESTIONS = {f"q{index}": {"type": "noul", "instructions": f"Is it number {index}?"} for index in range(6)}


@pytest.fixture
def cli(tmp_path, simulator):
    simulator.script = Script(models=MODELS)
    models = {
        "m": build_alias(FIRST, EQUAL, calibration="m.json"),
        "reversed": build_alias(EQUAL, FIRST | {"reference": True}),
        "first": build_alias(FIRST),
        "equal": build_alias(EQUAL),
    }
    write_config(tmp_path / "probity.yaml", build_config(models, simulator.url))
    return lambda *arguments: run_cli(*arguments, cwd=tmp_path)


def generate_labelled_texts(count, seed):
    """Return (text, labels) pairs. The text contains the labels, which the simulator parses."""
    rng = random.Random(seed)
    label_sets = [{name: rng.choice(["yes", "no"]) for name in QUESTIONS} for _ in range(count)]
    return [
        (f"{seed}-{index} " + " ".join(map("=".join, labels.items())), labels)
        for index, labels in enumerate(label_sets)
    ]


def decide_all(gateway, model, rows):
    body, results = {"model": model, "questions": QUESTIONS}, []
    for start in range(0, len(rows), 250):
        states = [text for text, _ in rows[start : start + 250]]
        results += gateway.post("/v1/systemone/batch", body | {"states": states}).json()["results"]
    return results


def compute_coverage_and_error_rate(results, rows, threshold):
    """Return the share of answers that pass `threshold`, and the error rate among those."""
    is_incorrect = [
        labels[name] == "no"
        for result, (_, labels) in zip(results, rows, strict=True)
        for name in QUESTIONS
        if result["answers"][name]["noul"] >= threshold
    ]
    return len(is_incorrect) / len(rows) / len(QUESTIONS), fmean(is_incorrect)


@pytest.mark.slow
def test_calibrated_fallback_preserves_coverage_and_error_rate_during_an_outage(tmp_path, simulator):
    simulator.script, test_rows = Script(models=MODELS), generate_labelled_texts(2000, "fresh")
    models = {
        "equal": build_alias(FIRST, EQUAL, calibration="equal.json"),
        "weaker": build_alias(FIRST, WEAKER, calibration="weaker.json"),
    }
    config = build_config(models | {"raw": build_alias(FIRST, WEAKER)}, simulator.url)
    write_config(tmp_path / "probity.yaml", config)
    (tmp_path / "questions.yaml").write_text(json.dumps(QUESTIONS))
    sheets.write_csv(
        tmp_path / "fit.csv",
        [["body", *QUESTIONS], *([text, *labels.values()] for text, labels in generate_labelled_texts(2000, "fit"))],
    )
    for name, labels in (("equal", []), ("weaker", [f"--label={name}" for name in QUESTIONS])):
        result = run_cli("calibrate", name, "fit.csv", *TABLE_OPTIONS, *labels, "-o", f"{name}.json", cwd=tmp_path)
        assert result.returncode == 0
    assert simulator.call_counts == {"typesafe": 2000, "openai": 2000, "gemini": 2000}

    with start_gateway_process(tmp_path, config) as gateway:
        first = decide_all(gateway, "equal", test_rows)
        simulator.faults["typesafe"] = "down"
        equal, weaker, raw = (decide_all(gateway, name, test_rows) for name in ("equal", "weaker", "raw"))
    metrics = {
        threshold: [
            compute_coverage_and_error_rate(results, test_rows, threshold) for results in (first, equal, weaker, raw)
        ]
        for threshold in (0.7, 0.85, 0.95)
    }
    print(metrics)
    for (share, _), (matched_share, _), *_ in metrics.values():
        assert matched_share == pytest.approx(share, abs=0.02)
    (share, error), _, (weaker_share, weaker_error), (_, raw_error) = metrics[0.85]
    assert weaker_error <= error + 0.015
    assert raw_error - 0.05 > error + 0.015
    assert weaker_share >= 0.4 * share


def test_reports_cross_validation_and_shares_the_answer_cache_with_compare(cli, simulator, tmp_path):
    sheets.write_tickets(tmp_path, 400)
    assert "`probity calibrate` writes it" in cli("check").stderr
    output = cli("calibrate", "m", "tickets.csv", *TABLE_OPTIONS, *LABEL_OPTIONS, "-o", "m.json").stdout
    assert output.startswith("openai/equal matches typesafe/first with this calibration")
    assert re.search(r"^fraud +wording +400 ", output, re.MULTILINE)
    assert re.search(r"^fraud +yes>=.* wrong", output, re.MULTILINE)
    assert cli("compare", "tickets.csv", "first", "equal", *TABLE_OPTIONS).stdout
    options = (*TABLE_OPTIONS, "--threshold", "0.85", "-o", "m.json", "--json")
    maps = {
        report["question"]: report
        for report in json.loads(cli("calibrate", "m", "tickets.csv", *options).stdout)["maps"]
    }
    assert simulator.call_counts == {"typesafe": 400, "openai": 400}
    assert {name: report["method"] for name, report in maps.items()} == dict.fromkeys(
        ["fraud", "team", "urgency"], "shares"
    )
    (row,) = (row for row in maps["team"]["held_out"] if (row["side"], row["threshold"]) == ("top", 0.85))
    assert row["after"]["passed"] == pytest.approx(row["first"]["passed"], abs=0.03)
    assert row["before"]["passed"] > row["first"]["passed"] + 0.1
    assert "Ticket" not in "".join(
        path.read_text() for path in [tmp_path / "m.json", *tmp_path.glob(".probity/answers*")]
    )
    assert "calibration" in cli("check").stdout
    assert "(calibrate)" in cli("spend").stdout


def test_reports_the_rules_of_the_app_toward_a_reference_that_is_not_first(cli, tmp_path):
    sheets.write_tickets(tmp_path, 200)
    rules = ("--rule", "fraud>=0.85", "--rule", "urgency.Now>=0.7")
    report = json.loads(
        cli("calibrate", "reversed", "tickets.csv", *TABLE_OPTIONS, *rules, "-o", "m.json", "--json").stdout
    )
    assert report["first_target"] == "typesafe/first"
    assert report["verdicts"] == [{"target": "openai/equal", "verdict": "matches"}]
    assert {group["question"]: [row["rule"] for row in group["held_out"]] for group in report["maps"]} == {
        "fraud": ["fraud>=0.85"],
        "urgency": ["urgency.Now>=0.7"],
        "team": [],
    }
    assert "Now" not in (tmp_path / "m.json").read_text()


def test_overwrites_a_corrupt_calibration_file(cli, tmp_path):
    sheets.write_tickets(tmp_path, 100)
    command = ("calibrate", "m", "tickets.csv", *TABLE_OPTIONS, "-o", "m.json")
    cli(*command)
    content = (tmp_path / "m.json").read_text()
    (tmp_path / "m.json").write_text(content[:300])
    assert cli(*command).returncode == 0
    assert (tmp_path / "m.json").read_text() == content


@pytest.mark.parametrize("targets", [(FIRST, EQUAL), (EQUAL, FIRST)], ids=["live", "shadow"])
def test_journal_pairs_may_have_the_reference_on_either_side(tmp_path, simulator, targets):
    simulator.script = Script(models=MODELS)
    alias = build_alias(*(target | {"reference": target is FIRST} for target in targets), shadow={"to": "second"})
    models = {"m": alias, "second": build_alias(targets[1])}
    config = build_config(models, simulator.url, journal={}, limits={"max_shadow_calls": 256})
    command = ("calibrate", "m", "--from-journal", "--rule", "doc_*>=0.9", "-o", "m.json", "--json")
    with start_gateway_process(tmp_path, config) as gateway:
        for start in range(0, 300, 20):
            questions = {
                f"doc_{index}": {"type": "noul", "instructions": f"{index}?"} for index in range(start, start + 20)
            }
            gateway.post("/v1/systemone", {"model": "m", "state": "text", "questions": questions}).raise_for_status()
        output = wait_until(lambda: '"rows": 300' in (stdout := gateway.run_command(*command).stdout) and stdout)
    (group,) = json.loads(output)["maps"]
    assert (group["question"], group["level"], group["target"]) == ("doc_#", "name", "openai/equal")
    (row,) = group["held_out"]
    assert row["before"]["passed"] > row["first"]["passed"] + 0.05
    assert row["after"]["passed"] == pytest.approx(row["first"]["passed"], abs=0.03)


def test_shares_only_warns_about_a_less_accurate_fallback(cli, simulator, tmp_path):
    simulator.script = Script(models=MODELS | {"equal": SimulatedModel(skill=0.3)})
    sheets.write_tickets(tmp_path, 200)
    assert (
        "less accurate"
        in cli("calibrate", "m", "tickets.csv", *TABLE_OPTIONS, *LABEL_OPTIONS, "--shares-only", "-o", "m.json").stdout
    )


@pytest.mark.parametrize(
    ("row_count", "arguments", "expected_message"),
    [
        (99, ("m", "-o", "m.json"), "fraud (yes/no): it has 99 rows, and needs 100"),
        (150, ("m", "-o", "m.json", "--rule", "frod>=0.5"), "no question has that name"),
        (150, ("m", "-o", "m.json", "--rule", "team.legal>=0.5"), "has no such option"),
        (150, ("first", "-o", "m.json"), "only one target"),
        (150, ("m", "-o", "probity.yaml"), "is not a calibration file"),
        (150, ("m", "-o", "nowhere/m.json"), "a directory that exists"),
    ],
)
def test_invalid_input_fails_before_any_call(cli, simulator, tmp_path, row_count, arguments, expected_message):
    sheets.write_tickets(tmp_path, row_count)
    result = cli("calibrate", arguments[0], "tickets.csv", *TABLE_OPTIONS, *arguments[1:])
    assert expected_message in result.stderr
    assert result.returncode > 0
    assert simulator.call_counts == {}
    assert not (tmp_path / "m.json").exists()


def test_rejected_key_stops_calls_to_all_targets(cli, simulator, tmp_path):
    sheets.write_tickets(tmp_path, 300)
    simulator.faults["openai"] = "bad-key"
    result = cli("calibrate", "m", "tickets.csv", *TABLE_OPTIONS, "-o", "m.json")
    assert "refused the gateway's key" in result.stderr
    assert result.returncode == 1
    assert simulator.call_counts["typesafe"] <= 32


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_calibration_fitted_from_shadow_traffic_is_reloaded(tmp_path, simulator, workers):
    # The difference is large, so that 150 rows show it for every question.
    simulator.script = Script(models=MODELS | {"equal": SimulatedModel(skill=1.2, overconfidence=4)})
    models = {"m": build_alias(FIRST, EQUAL, shadow={"to": "second"}), "second": build_alias(EQUAL)}
    config = build_config(models, simulator.url, journal={}, limits={"max_shadow_calls": 256})
    body, calibration_path = {"model": "m", "state": "q0=yes", "questions": QUESTIONS}, tmp_path / "m.json"

    def fetch_calibrated_answers():
        """Return the distinct (calibrated answer count, probability) pairs of ten requests, to cover all workers."""
        responses = [gateway.post("/v1/systemone", body) for _ in range(10)]
        return {
            (response.headers.get("x-probity-calibrated"), response.json()["answers"]["q0"]["noul"])
            for response in responses
        }

    with start_gateway_process(tmp_path, config, "--workers", workers) as gateway:
        command = ("calibrate", "m", "--from-journal", "-o", calibration_path)
        assert "It needs 100" in wait_until(
            lambda: (stderr := gateway.run_command(*command).stderr) and "no journal" not in stderr and stderr
        )
        decide_all(gateway, "m", generate_labelled_texts(150, "live"))
        wait_until(lambda: re.search("wording +150 ", gateway.run_command(*command).stdout))
        assert simulator.call_counts == {"typesafe": 150, "openai": 150}

        simulator.faults["typesafe"] = "down"
        ((_, uncalibrated_probability),) = fetch_calibrated_answers()
        gateway.config.write_text(
            gateway.config.read_text().replace("    shadow:", "    calibration: m.json\n    shadow:")
        )
        wait_until(lambda: {count for count, _ in fetch_calibrated_answers()} == {"6"})
        calibration, request_id = (
            json.loads(calibration_path.read_text()),
            gateway.post("/v1/systemone", body).headers["x-request-id"],
        )
        entry = wait_until(lambda: gateway.get(f"/v1/journal/{request_id}").json().get("entries"))[0]
        assert entry["answers"][0]["uncalibrated_probability"] == uncalibrated_probability

        calibration["maps"][0]["transform"] = {"yes": {"x": [0.5], "y": [0.75]}}
        calibration_path.write_text(json.dumps(calibration))
        wait_until(lambda: fetch_calibrated_answers() == {("6", 0.75)})
        calibration_path.write_text("{")
        wait_until(lambda: "is damaged" in gateway.log)
        assert fetch_calibrated_answers() == {("6", 0.75)}

"""`probity compare`, against simulated models of known accuracy."""

import json
import re
import subprocess

import pytest

from probity.gateway.simulator.script import AnswerRule, Script, SimulatedModel
from tests.support import sheets, wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import PROBITY_COMMAND, start_process, write_config
from tests.support.sheets import LABEL_OPTIONS, TABLE_OPTIONS

SCRIPT = Script(
    models={
        "good": SimulatedModel(skill=3),
        "twin": SimulatedModel(skill=3),
        "bold": SimulatedModel(2, 4),
        "fair": SimulatedModel(2),
        "poor": SimulatedModel(0.5),
    }
)


@pytest.fixture
def compare(tmp_path, simulator):
    simulator.script = SCRIPT
    models = {
        name: build_alias(build_target("typesafe", model=name, usd_per_million_input_tokens=1))
        for name in SCRIPT.models
    }
    models["bad-key"] = build_alias(
        build_target("openai", model="twin+bad-key"), build_target("typesafe", model="good")
    )
    models["equal-priority"] = build_alias(*(target | {"priority": 1} for target in models["bad-key"]["targets"]))
    models["refusing"] = build_alias(build_target("openai", model="good+refuse"))
    write_config(tmp_path / "probity.yaml", build_config(models, simulator.url))
    sheets.write_tickets(tmp_path, 300)

    def run_compare(*arguments, expected_status=0):
        result = run_cli("compare", "tickets.csv", *arguments, *TABLE_OPTIONS, "--json", cwd=tmp_path)
        assert result.returncode == expected_status, result.stderr
        return json.loads(result.stdout) if result.stdout else result.stderr

    return run_compare


def test_requests_in_each_dialect_are_compared(cli, tmp_path):
    lines = [
        json.dumps(wire_formats.build_request_body(dialect, content=f"ticket {index}"))
        for index in range(10)
        for dialect in wire_formats.DIALECTS
    ]
    (tmp_path / "in.jsonl").write_text("\n".join([*lines, "{"]))
    result = cli("compare", "in.jsonl", "m", "jev-latest", "other", "refusing", "--json")
    summary = json.loads(result.stdout)
    same_comparison, other_comparison, refusal_comparison = summary["comparisons"]
    assert result.returncode == 1
    assert summary["requests"] == 40
    assert [invalid_line["line"] for invalid_line in summary["bad_lines"]] == [41]
    assert same_comparison["agreement"] == 1
    assert same_comparison["mean_distance"] == 0
    assert same_comparison["worst"] == []
    assert 0 < other_comparison["agreement"] < 1
    distances = [disagreement["distance"] for disagreement in other_comparison["worst"]]
    assert len(distances) == 10
    assert distances == sorted(distances, reverse=True)
    assert all(disagreement["answer"] != disagreement["baseline_answer"] for disagreement in other_comparison["worst"])
    assert [question["compared"] for question in refusal_comparison["questions"]] == [40, 40, 0]
    assert [question["refusals"] for question in refusal_comparison["questions"]] == [0, 0, 40]
    assert "left 40 of 120 questions unanswered, with 0 errors and 40 refusals" in refusal_comparison["verdict"]
    assert [alias["cost_usd"] is None for alias in summary["aliases"]] == [False, False, False, True]
    assert cli("compare", "in.jsonl", "m", "other").stdout.startswith("other (gemini-decision-1) cannot stand in for m")


def test_baseline_refusals_count_as_disagreements(compare):
    assert (
        compare("refusing", "good", "--min-agreement", "0.9", expected_status=1)["comparisons"][0]["stands_in"] == "no"
    )


def test_verdict_reports_too_few_labels(compare, tmp_path):
    sheets.write_tickets(tmp_path, 40)
    (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS.partition("urgency:")[0])  # urgency has no labels
    assert "40 labels are too few" in compare("fair", "bold", *LABEL_OPTIONS)["comparisons"][0]["verdict"]


def test_cached_answers_use_the_current_prices(compare, simulator, tmp_path):
    cost, config = compare("good", *LABEL_OPTIONS)["aliases"][0]["cost_usd"], tmp_path / "probity.yaml"
    config.write_text(config.read_text().replace("input_tokens: 1", "input_tokens: 10"))
    assert compare("good", *LABEL_OPTIONS)["aliases"][0]["cost_usd"] == pytest.approx(10 * cost)
    assert simulator.call_counts.total() == 300


@pytest.mark.parametrize("candidate", ["bad-key", "equal-priority"])
def test_fallback_does_not_mask_a_failing_candidate(compare, simulator, candidate):
    (pair,) = compare("good", candidate, expected_status=1)["comparisons"]
    assert pair["agreement"] is None
    assert pair["stands_in"] == "no"
    assert "300 errors" in pair["verdict"]
    assert simulator.call_counts["openai"] <= 16
    summary = compare("good", candidate, "--fallback")
    assert summary["aliases"][1]["models"] == {"good-simulated": 300}
    assert summary["comparisons"][0]["stands_in"] == "unknown"


@pytest.mark.parametrize(
    ("aliases", "expected"),
    [(("good", "twin"), "yes"), (("fair", "bold"), "with_calibration"), (("good", "poor"), "no")],
)
def test_verdict_reports_whether_the_candidate_can_replace_the_baseline(compare, aliases, expected):
    options = ("--min-agreement", "0.7") if expected == "with_calibration" else ()
    assert compare(*aliases, *LABEL_OPTIONS, *options)["comparisons"][0]["stands_in"] == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--label", "urgency=body"), "line 2: 'Ticket 0-0"),
        (("--label", "froud=is_fraud"), "no question is named 'froud'"),
        (("--label", "fraud=label"), "has no column 'label'"),
        (("--precision", "0.9"), "has no labels"),
        (("--rule", "froud>=0.5"), "no question has that name"),
        (("--rule", "team.legal>=0.5"), "Its options are: 'billing', 'tech', 'sales'"),
        (("nobody",), "There is no model 'nobody'"),
    ],
)
def test_invalid_option_fails_before_any_call(compare, simulator, options, expected_message):
    assert expected_message in compare("good", "twin", *options, expected_status=1)
    assert simulator.call_counts == {}


def test_statistics_match_the_output_of_run(compare, tmp_path):
    summary = compare("fair", "good", *LABEL_OPTIONS, "--precision", "0.9", "--threshold", "0.8")
    baseline_rows, candidate_rows = (
        sheets.read_csv(run_cli("run", "tickets.csv", *TABLE_OPTIONS, "--model", name, cwd=tmp_path).stdout)
        for name in ("fair", "good")
    )

    def compute_share(rows, predicate):
        return sum(map(predicate, rows)) / len(rows)

    fraud, team = summary["aliases"][0]["questions"]
    assert fraud["accuracy"] == pytest.approx(
        compute_share(baseline_rows, lambda row: row["fraud.answer"] == row["is_fraud"])
    )
    assert (
        team["interval"][0]
        < compute_share(baseline_rows, lambda row: row["team.answer"] == row["team"])
        < team["interval"][1]
    )
    rows_above_threshold = [row for row in baseline_rows if float(row["fraud.probability"]) >= fraud["threshold"]]
    assert fraud["coverage"] == len(rows_above_threshold) / 300
    assert compute_share(rows_above_threshold, lambda row: row["is_fraud"] == "yes") > 0.9
    cost = sum(float(row["probity.cost_usd"]) for row in baseline_rows)
    assert summary["aliases"][0]["usd_per_1000_rows"] == pytest.approx(cost / 0.3)

    (pair,) = summary["comparisons"]
    matched = pair["thresholds"][0]
    assert matched["question"] == "fraud"
    assert matched["measure"] == "probability of yes"
    assert matched["baseline_share"] == compute_share(baseline_rows, lambda row: float(row["fraud.probability"]) >= 0.8)
    assert matched["share"] == compute_share(
        candidate_rows, lambda row: float(row["fraud.probability"]) >= matched["threshold"]
    )
    is_correct = [
        (candidate if 0.2 < float(baseline["fraud.probability"]) < 0.8 else baseline)["fraud.answer"]
        == baseline["is_fraud"]
        for baseline, candidate in zip(baseline_rows, candidate_rows, strict=True)
    ] + [
        (candidate if float(baseline["team.probability"]) < 0.8 else baseline)["team.answer"] == baseline["team"]
        for baseline, candidate in zip(baseline_rows, candidate_rows, strict=True)
    ]
    assert pair["escalations"][0]["accuracy"] == pytest.approx(compute_share(is_correct, bool))


def test_action_rates_match_the_output_of_run(compare, tmp_path):
    (pair,) = compare("fair", "bold", "--rule", "urgency.score>=1.255")["comparisons"]
    outputs = (
        run_cli("run", "tickets.csv", *TABLE_OPTIONS, "--model", name, cwd=tmp_path) for name in ("fair", "bold")
    )
    baseline, candidate = (
        {row["id"] for row in sheets.read_csv(output.stdout) if float(row["urgency.score"]) >= 1.255}
        for output in outputs
    )
    (group,) = pair["actions"]
    (rule,) = group["rules"]
    assert (group["question"], group["level"], rule["rule"]) == ("urgency", "wording", "urgency.score>=1.255")
    assert rule["baseline_rate"] == len(baseline) / 300
    assert rule["rate"] == len(candidate) / 300
    assert rule["differing_share"] == len(baseline ^ candidate) / 300


def test_html_report_plots_action_rates_before_and_after_calibration(compare, tmp_path):
    compare("fair", "bold", "--rule", "fraud>=0.85", "--html", "report.html")
    (plot,) = re.findall(r'<figure class="actions">.*?</figure>', (tmp_path / "report.html").read_text(), re.DOTALL)
    assert len(set(re.findall(r'<polyline class="series\d" points="([^"]+)"', plot))) == 3


def test_cached_answers_are_reused_unless_fresh_or_corrupt(compare, simulator, tmp_path):
    uncached = compare("good", *LABEL_OPTIONS)
    assert compare("good", "twin", *LABEL_OPTIONS)["aliases"][0] == uncached["aliases"][0]
    assert simulator.call_counts.total() == 600
    for path in tmp_path.glob(".probity/answers-*"):
        assert path.stat().st_mode & 0o777 == 0o600
        path.write_text(path.read_text().replace('"chosen":', '"chosen":7', 1)[:-9])
    compare("good", "twin")
    assert simulator.call_counts.total() == 604
    compare("good", "twin")
    compare("good", "twin", "--fresh")
    assert simulator.call_counts.total() == 1204


def test_saved_run_as_baseline_detects_a_regression(compare, simulator, tmp_path):
    run_cli("run", "tickets.csv", *TABLE_OPTIONS, "--model", "good", "-o", "baseline.jsonl", cwd=tmp_path)
    arguments = ("baseline.jsonl", "good", "--min-agreement", "0.99")
    assert compare(*arguments)["comparisons"][0]["agreement"] == 1
    simulator.script = Script([AnswerRule("fraud", 0.86)], SCRIPT.models)
    assert "--min-agreement is 0.99" in compare(*arguments, expected_status=1)["comparisons"][0]["verdict"]
    sheets.write_tickets(tmp_path, 300, seed=1)
    assert "no answers for line 2" in compare(*arguments, expected_status=1)
    assert simulator.call_counts.total() == 900


def test_jsonl_line_with_id_and_labels(cli, simulator, tmp_path):
    lines = [
        {
            "id": f"0{index}",
            "labels": {"refund": True, "Team": " BILLING", "urgency": label},
            "request": wire_formats.build_request_body(dialect),
        }
        for index, (dialect, label) in enumerate(
            zip(wire_formats.DIALECTS, (1, "needs a reply today", None, "1.0"), strict=True)
        )
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (alias,) = json.loads(cli("compare", "in.jsonl", "m", "--json").stdout)["aliases"]
    assert [question["labelled"] for question in alias["questions"]] == [4, 4, 3]
    assert [question["accuracy"] for question in alias["questions"]] == [1, 1, 1]
    assert not any(b"labels" in request.body or b"BILLING" in request.body for request in simulator.received_requests)
    cli("run", "in.jsonl", "-o", "out.csv")
    rows = sheets.read_csv((tmp_path / "out.csv").read_text())
    assert [row["id"] for row in rows] == ["00", "01", "02", "03"]
    assert [row["team.answer"] for row in rows] == ["billing"] * 4
    cli("run", "in.jsonl", "-o", "out.jsonl")
    assert json.loads(cli("compare", "in.jsonl", "out.jsonl", "m", "--json").stdout)["comparisons"][0]["agreement"] == 1


def test_html_report_is_written_when_stdout_is_closed(compare, tmp_path):
    sheets.write_tickets(tmp_path, 40)
    command = [*PROBITY_COMMAND, "compare", "tickets.csv", "good", "twin", *TABLE_OPTIONS, "--html", "report.html"]
    with start_process(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        process.wait(60)
    assert "stand in for" in (tmp_path / "report.html").read_text()

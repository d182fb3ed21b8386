"""`probity run` with --dry-run, --limit and --max-cost."""

import json

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import write_config
from tests.support.sheets import build_request_line, parse_jsonl

ROW_COUNT = 200
PRICE = {"usd_per_million_input_tokens": 1}


@pytest.fixture
def write_models(cli, tmp_path, simulator):
    """Write `in.jsonl`, whose rows differ in size and wording, and return a function that writes the config."""
    lines = [
        build_request_line(
            content="word " * (index % 50 + 1), questions={"q": ("noul", f"Is it about topic {index}?", None)}
        )
        for index in range(ROW_COUNT)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))

    def write(models, **settings):
        write_config(tmp_path / "probity.yaml", build_config(models, simulator.url, **settings))

    write({"m": build_alias(build_target("typesafe", **PRICE))})
    return write


pytestmark = pytest.mark.usefixtures("write_models")


def estimate_run(cli, *arguments):
    return json.loads(cli("run", "in.jsonl", "--dry-run", "--json", *arguments).stdout)


def read_rows(path):
    return parse_jsonl(path.read_text())


def read_spend(cli):
    return sum(row["usd"] for row in json.loads(cli("spend", "--json").stdout)["rows"])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_dry_run_needs_no_key_and_has_no_effect(cli, write_models, simulator, tmp_path):
    write_models({"m": build_alias("typesafe")}, upstreams={"typesafe": {"api_key": "${UNSET_KEY}"}})
    paths = set(tmp_path.rglob("*"))
    result = cli("run", "in.jsonl", "-o", "out.csv", "--dry-run")
    assert result.stdout.startswith("Dry run: 200 rows would be sent.")
    assert result.returncode == 0
    assert not simulator.call_counts
    assert set(tmp_path.rglob("*")) == paths


def test_dry_run_divides_rows_by_weight_and_omits_fallbacks(cli, write_models):
    targets = [build_target("typesafe", priority=0, weight=3), build_target("gemini", priority=0), "openai"]
    write_models({"m": build_alias(*targets)})
    first, second = estimate_run(cli)["targets"]
    assert (first["rows"], second["rows"]) == (150, 50)
    assert second["cost_usd"] == pytest.approx(second["input_tokens"] * 0.1 / 1e6, rel=1e-3)


def test_dry_run_reports_an_unpriced_target_as_unknown(cli, write_models):
    write_models({"m": build_alias(build_target("typesafe", model="unlisted"))})
    assert estimate_run(cli)["cost_usd"] is None


def test_dry_run_reports_the_most_that_escalation_can_add(cli, write_models):
    large = build_alias(build_target("openai", usd_per_million_input_tokens=10))
    write_models({"m": build_alias(build_target("typesafe", **PRICE), escalate={"below": 1, "to": "l"}), "l": large})
    estimate = estimate_run(cli)
    assert estimate["max_escalation_usd"] == pytest.approx(10 * estimate["cost_usd"])


def test_dry_run_counts_the_content_of_each_part_of_a_split_request(cli, write_models, tmp_path):
    questions = {f"q{index}": ("noul", "?" * 4000, None) for index in range(4)}
    (tmp_path / "in.jsonl").write_text(build_request_line(content="x" * 40_000, questions=questions))
    write_models(
        {"m": build_alias("typesafe", split=True)}, upstreams={"typesafe": {"capabilities": {"max_questions": 2}}}
    )
    assert estimate_run(cli)["input_tokens"] == pytest.approx(2 * (10_000 + 2000 + 250), rel=0.01)


def test_dry_run_counts_invalid_rows_separately(cli, tmp_path):
    (tmp_path / "in.jsonl").write_text("\n".join([build_request_line(), "{broken", build_request_line(model="none")]))
    estimate = estimate_run(cli)
    assert (estimate["rows"], estimate["invalid_rows"]) == (1, 2)


@pytest.mark.parametrize("output_name", ["out.jsonl", "out.csv", "out.parquet"])
def test_dry_run_counts_only_the_rows_left(cli, tmp_path, output_name):
    (tmp_path / "in.csv").write_text("body\n" + "text\n" * 20)
    (tmp_path / "q.json").write_text(json.dumps(wire_formats.build_request_body("typesafe")["questions"]))
    arguments = ("run", "in.csv", "--text", "body", "--questions", "q.json", "--model", "m", "-o", output_name)
    cli(*arguments, "--limit", 5)
    files = read_files(tmp_path)
    estimate = json.loads(cli(*arguments, "--dry-run", "--json", "--limit", 12).stdout)
    assert (estimate["rows"], estimate["finished_rows"]) == (7, 5)
    assert read_files(tmp_path) == files


def test_limit_selects_the_first_rows_and_a_later_run_continues(cli, simulator, tmp_path):
    for _ in range(2):
        assert cli("run", "in.jsonl", "-o", "out.jsonl", "--limit", 5).returncode == 0
    assert simulator.call_counts == {"typesafe": 5}
    cli("run", "in.jsonl", "-o", "out.jsonl", "--limit", 8)
    assert [row["line"] for row in read_rows(tmp_path / "out.jsonl")] == list(range(1, 9))


@pytest.mark.parametrize("concurrency", [1, 128])
def test_max_cost_is_nearly_spent_and_never_exceeded(cli, simulator, concurrency):
    simulator.latency = 0.002
    cli("run", "in.jsonl", "-o", "out.jsonl", "--max-cost", 0.004, "--concurrency", concurrency)
    assert 0.0038 < read_spend(cli) <= 0.004


def test_runs_stopped_by_max_cost_resume_with_no_error_row_or_repeated_call(cli, simulator, tmp_path):
    arguments = ("run", "in.jsonl", "-o", "out.jsonl", "--concurrency", 32)
    results = [cli(*arguments, "--max-cost", 0.002) for _ in range(2)]
    assert [result.returncode for result in results] == [1, 1]
    assert results[1].stderr.endswith("The next call would exceed --max-cost 0.002.\nThe same command resumes.\n")
    assert all("response" in row for row in read_rows(tmp_path / "out.jsonl"))
    assert cli(*arguments, "--max-cost", 1).returncode == 0
    assert [row["line"] for row in read_rows(tmp_path / "out.jsonl")] == list(range(1, ROW_COUNT + 1))
    assert simulator.call_counts == {"typesafe": ROW_COUNT}


def test_standard_output_gets_every_answer_that_was_paid_for(cli, simulator):
    result = cli("run", "in.jsonl", "--max-cost", 0.003, "--concurrency", 64)
    assert len(parse_jsonl(result.stdout)) == simulator.call_counts["typesafe"]


def test_row_whose_escalation_is_refused_is_not_written(cli, write_models, tmp_path):
    large = build_alias(build_target("openai", usd_per_million_input_tokens=1000))
    write_models({"m": build_alias(build_target("typesafe", **PRICE), escalate={"below": 1, "to": "l"}), "l": large})
    result = cli("run", "in.jsonl", "-o", "out.jsonl", "--max-cost", 0.001)
    assert "would exceed --max-cost" in result.stderr
    assert read_rows(tmp_path / "out.jsonl") == []


@pytest.mark.parametrize("arguments", [("--model", "m"), ()], ids=["one alias", "each row's alias"])
def test_max_cost_requires_a_price_for_every_target(cli, write_models, simulator, arguments):
    write_models({"m": build_alias("typesafe", build_target("gemini", model="unlisted"))})
    result = cli("run", "in.jsonl", "--max-cost", 1, *arguments)
    assert "--max-cost needs a price for every target, and gemini/unlisted has none" in result.stderr
    assert result.returncode == 1
    assert not simulator.call_counts


@pytest.mark.parametrize("option", [("--limit", "0"), ("--max-cost", "-1"), ("--max-cost", "nan")])
def test_invalid_option_value_is_a_usage_error(cli, option):
    assert cli("run", "in.jsonl", *option).returncode == 2

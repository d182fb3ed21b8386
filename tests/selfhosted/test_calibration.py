"""Runs compare, calibrate and a fallback with two real models. With -s it prints the action and error rates.

The rows are docstrings from Python's standard library, each labelled with its package.
"""

import ast
import json
import random
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support import sheets
from tests.support.processes import PROBITY_COMMAND, build_clean_environment, start_gateway_process, write_config

pytestmark = pytest.mark.selfhosted

MODELS = {"first": "cross-encoder/ms-marco-MiniLM-L6-v2", "second": "cross-encoder/ms-marco-TinyBERT-L2-v2"}
TOPICS = {
    "email": "email messages, MIME headers and addresses",
    "asyncio": "event loops, coroutines, futures and tasks",
    "logging": "loggers, log records and handlers",
    "unittest": "test cases, assertions and mocks",
    "tkinter": "widgets, windows and canvases of a graphical interface",
}
QUESTIONS = {"package": {"type": "choice", "instructions": "What is it about?", "criteria": TOPICS}}
TRAINING_ROW_COUNT = 800
TEST_ROW_COUNT = 600
THRESHOLD = 0.85


def sample_docstrings():
    packages_by_docstring = {}
    for package in TOPICS:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    packages_by_docstring[" ".join((ast.get_docstring(node) or "").split()[:30])] = package
    rows = [row for row in packages_by_docstring.items() if len(row[0]) > 40]
    return random.Random(0).sample(rows, TRAINING_ROW_COUNT + TEST_ROW_COUNT)


def test_compare_calibrate_and_fall_back(tmp_path, serve_model):
    servers = {name: serve_model(model) for name, model in MODELS.items()}
    first, second = ({"upstream": name, "model": model} for name, model in MODELS.items())
    models = {"docs": {"targets": [first, second]}, "second": {"targets": [second]}}
    config = {"upstreams": {name: upstream for name, (_, upstream) in servers.items()}, "models": models}
    write_config(tmp_path / "probity.yaml", config)
    (tmp_path / "questions.yaml").write_text(json.dumps(QUESTIONS))
    rows = sample_docstrings()
    sheets.write_csv(tmp_path / "docs.csv", [("body", "package"), *rows[:TRAINING_ROW_COUNT]])

    for command in (
        ("compare", "docs.csv", "docs", "second", "--precision", "0.9"),
        ("calibrate", "docs", "docs.csv", "--shares-only", "-o", "shares.json"),
        ("calibrate", "docs", "docs.csv", "-o", "labels.json"),
    ):
        options = (
            *sheets.TABLE_OPTIONS,
            "--label",
            "package",
            "--rule",
            f"package.top>={THRESHOLD}",
            "--concurrency",
            "1",
        )
        subprocess.run([*PROBITY_COMMAND, *command, *options], cwd=tmp_path, env=build_clean_environment(), check=True)

    def measure_coverage_and_error_rate(model):
        responses = [
            gateway.post("/v1/systemone", {"model": model, "state": text, "questions": QUESTIONS})
            for text, _ in rows[TRAINING_ROW_COUNT:]
        ]
        answers = [response.json()["answers"]["package"] for response in responses]
        is_incorrect = [
            answer["choice"] != label
            for answer, (_, label) in zip(answers, rows[TRAINING_ROW_COUNT:], strict=True)
            if answer["probabilities"][answer["choice"]] >= THRESHOLD
        ]
        metrics = len(is_incorrect) / TEST_ROW_COUNT, sum(is_incorrect) / max(1, len(is_incorrect))
        upstream_name = responses[-1].headers["x-probity-upstream"]
        print(f"{model}, from {upstream_name}: {metrics[0]:.1%} pass, {metrics[1]:.1%} wrong")
        return metrics

    models |= {name: models["docs"] | {"calibration": f"{name}.json"} for name in ("shares", "labels")}
    with start_gateway_process(tmp_path, config) as gateway:
        share, error = measure_coverage_and_error_rate("docs")
        servers["first"][0].kill()
        (raw_share, _), (matched_share, _), (_, strict_error) = map(
            measure_coverage_and_error_rate, ("docs", "shares", "labels")
        )
    assert abs(matched_share - share) < min(0.06, abs(raw_share - share))
    assert strict_error < error + 0.06

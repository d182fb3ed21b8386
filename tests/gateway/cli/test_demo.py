import re

import pytest

from tests.support import wire_formats
from tests.support.processes import run_cli_process

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_cli_process("demo", cwd=tmp_path_factory.mktemp("demo"))


def test_demo_shows_dialects_fallback_and_verification(result):
    assert result.stderr == ""
    assert result.returncode == 0
    for expected in (*wire_formats.DIALECTS, "SIMULATED", "outcome=unavailable", "HTTP 502", "sum to 0.93"):
        assert expected in result.stdout


def test_calibration_restores_the_action_rate_of_the_score_rule(result):
    reference, uncalibrated, calibrated = map(int, re.findall(r"-simulated +(\d+) of 200", result.stdout))
    assert uncalibrated > 2 * reference
    assert calibrated == pytest.approx(reference, abs=10)


def test_the_fallback_starts_without_pairs_and_becomes_calibrated(result):
    assert re.findall(r"is (\w+), with (\d+) pairs", result.stdout) == [("collecting", "0"), ("calibrated", "500")]

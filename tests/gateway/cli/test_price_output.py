"""The prices that `probity check` and `probity explain` show."""

import json
import re

import pytest
from genai_prices import __version__

from tests.support.sheets import build_request_line


@pytest.mark.parametrize(
    "expected_row",
    [
        ["typesafe/jev-latest", "1 input", "config"],
        ["gemini/gemini-decision-1", "0.1 input", f"genai-prices {__version__} (google, gemini-decision-1)"],
        ["openai/gpt-6-luna+refuse", "no price", "not published"],
        ["typesafe/*", "by the requested model", "genai-prices"],
    ],
)
def test_check_shows_each_price_and_its_source(cli, expected_row):
    assert expected_row in [re.split(" {2,}", line.strip()) for line in cli("check").stdout.splitlines()]


def test_check_gives_tiers_as_json(cli):
    tiers = json.loads(cli("check", "--json").stdout)["aliases"][0]["routes"][2]["price"]["tiers"]
    assert [(tier["min_input_tokens"], tier["usd_per_million_input_tokens"]) for tier in tiers] == [
        (0, 0.1),
        (272_001, 0.2),
    ]


def test_explain_estimates_the_cost_at_the_published_price(cli, tmp_path):
    (tmp_path / "request.json").write_text(build_request_line(model="other"))
    [candidate] = json.loads(cli("explain", "request.json", "--json").stdout)["candidates"]
    assert candidate["estimated_cost_usd"] == pytest.approx(candidate["estimated_input_tokens"] * 0.1 / 1e6)

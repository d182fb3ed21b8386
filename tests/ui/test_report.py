import json

import pytest
from playwright.sync_api import expect

from probity.gateway.simulator.script import AnswerRule, Script
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import run_cli_process, write_config
from tests.support.wire_formats import MARKUP

pytestmark = pytest.mark.ui


def test_report_escapes_markup_and_fits_a_narrow_viewport(page, tmp_path, simulator):
    simulator.script = Script(
        [AnswerRule(name, {MARKUP: 1}, model="gpt-6-luna") for name in (MARKUP, "q0")]
        + [AnswerRule(name, {"plain": 1}) for name in (MARKUP, "q0")]
    )
    write_config(
        tmp_path / "probity.yaml",
        build_config({"m": build_alias("openai"), MARKUP: build_alias("gemini")}, simulator.url),
    )
    body = wire_formats.build_request_body("typesafe", {MARKUP: ("choice", "?", {MARKUP: "", "plain": ""})}, MARKUP)
    (tmp_path / "in.jsonl").write_text(json.dumps(body))
    assert run_cli_process("compare", "in.jsonl", "m", MARKUP, "--html", "report.html", cwd=tmp_path).returncode == 0
    page.goto((tmp_path / "report.html").as_uri())
    for selector in (".headline", "h3", "article strong", "article p", "article .option"):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
    expect(page.locator("img, b, script")).to_have_count(0)
    expect(page.locator("figure .differ")).to_have_count(1)
    expect(page.locator("article")).to_have_css("border-radius", "8px")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every((box) => box.scrollWidth <= box.clientWidth)")

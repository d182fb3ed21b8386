"""Runs every example of docs/guide.md in order, with the simulator as both providers."""

import re
import shlex
import subprocess
import sys

import pytest
import yaml

from probity.gateway.simulator.script import Script
from tests.support.cli import run_cli
from tests.support.processes import (
    PROBITY_COMMAND,
    REPOSITORY_ROOT,
    build_clean_environment,
    find_free_port,
    http_client,
    start_process,
    wait_until,
)

KEYS = {"TYPESAFE_API_KEY": "simulated", "OPENAI_API_KEY": "simulated"}
MAX_REFUND_COUNT_DIFFERENCE = 18  # 3 points of the program's 600 tickets


@pytest.mark.slow
def test_guide_examples(tmp_path, simulator):
    text, port, log = (REPOSITORY_ROOT / "docs/guide.md").read_text(), find_free_port(), tmp_path / "log"
    (script, *configs), commands, (program,) = (
        re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) for language in ("yaml", "sh", "python")
    )
    simulator.script = Script.parse(script.encode())
    initial_config, new_model_first = map(yaml.safe_load, configs)
    check_live, check, new_keys, daily, measure_rule = commands

    def write_config(changes, jev_url=simulator.url):
        urls = {"jev": jev_url, "openai": simulator.url}
        upstreams = {name: upstream | {"url": urls[name]} for name, upstream in initial_config["upstreams"].items()}
        (tmp_path / "probity.yaml").write_text(yaml.safe_dump(initial_config | changes | {"upstreams": upstreams}))

    def reload_config(changes, jev_url=simulator.url):
        reload_count = log.read_text().count("The config was reloaded")
        write_config(changes, jev_url)
        wait_until(lambda: log.read_text().count("The config was reloaded") > reload_count)

    def run_commands(block):
        results = [run_cli(*shlex.split(line)[1:], cwd=tmp_path, **KEYS) for line in block.splitlines()]
        for result in results:
            assert result.returncode == 0, result.stderr
        return "".join(result.stdout for result in results)

    def run_application():
        code = program.replace("127.0.0.1:8080", f"127.0.0.1:{port}")
        output = subprocess.check_output([sys.executable, "-c", code], env=build_clean_environment(), text=True)
        return int(output.split()[0]), output.split()[-1]

    write_config({})
    assert run_commands(check_live).count("answered as") == 2
    serve = [*PROBITY_COMMAND, "serve", "--port", str(port)]
    with (
        log.open("wb") as log_file,
        start_process(serve, cwd=tmp_path, stdout=log_file, env=build_clean_environment(**KEYS)),
    ):
        wait_until(lambda: http_client.get(f"http://127.0.0.1:{port}/ready").is_success)
        refund_count, model = run_application()
        assert model == "jev-latest-simulated"
        assert refund_count > 60
        wait_until(lambda: re.search(r"refund .*calibrated +5\d\d", run_commands(check)))
        calibrated_result = (pytest.approx(refund_count, abs=MAX_REFUND_COUNT_DIFFERENCE), "gpt-6-luna-simulated")

        reload_config({}, jev_url="http://127.0.0.1:9")
        assert run_application() == calibrated_result

        assert re.search(r"refund +wording +5\d\d .* matches", run_commands(measure_rule))
        reload_config(new_model_first)
        assert run_application() == calibrated_result
        reload_config({})
        assert run_application() == (refund_count, model)

        output = run_commands(new_keys)
        keys = yaml.safe_load("".join(re.findall(r"  \w+:\n    key: .*\n", output)))
        keys["ops"]["admin"] = True
        reload_config({"keys": keys})
        status_url = f"http://127.0.0.1:{port}/console/status"
        header_sets = [{"authorization": f"Bearer {secret}"} for secret in re.findall(r"probity-\S+", output)]
        assert [http_client.get(status_url, headers=headers).status_code for headers in header_sets] == [403, 200]
        assert "openai/gpt-6-luna" in run_commands(daily)

import functools

import pytest

from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import write_config


@pytest.fixture
def cli(tmp_path, simulator):
    """`run_cli` in `tmp_path`, which has a probity.yaml whose upstreams are the simulator."""
    models = {
        "m": build_alias(build_target("typesafe", usd_per_million_input_tokens=1), "gemini", "openai"),
        "other": build_alias("gemini"),
        "refusing": build_alias(build_target("openai", model="gpt-6-luna+refuse")),
        "jev-*": {"targets": [{"upstream": "typesafe"}]},
    }
    write_config(tmp_path / "probity.yaml", build_config(models, simulator.url))
    return functools.partial(run_cli, cwd=tmp_path)

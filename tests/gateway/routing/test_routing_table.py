"""Building the routing table."""

import hashlib
from unittest import mock

from probity.gateway.config.schema import UpstreamConfig
from probity.gateway.config.stable_json import dump_stable_json
from probity.gateway.routing.table import RoutingTable
from tests.support.harness import build_alias, build_config, load_config


def test_each_upstream_is_serialized_once_for_all_aliases():
    config = load_config(build_config({f"m{index}": build_alias("typesafe", "openai") for index in range(200)}))
    original = UpstreamConfig.model_dump_json
    with mock.patch.object(UpstreamConfig, "model_dump_json", autospec=True, side_effect=original) as serialize:
        RoutingTable(config)
    assert serialize.call_count == len(config.upstreams)


def test_a_fingerprint_covers_the_model_name_the_reached_aliases_and_their_upstreams():
    config = load_config(
        build_config({"m": build_alias("typesafe", escalate={"below": 0.8, "to": "n"}), "n": build_alias("gemini")})
    )
    sections = [config.models["m"], config.models["n"], config.upstreams["gemini"], config.upstreams["typesafe"]]
    text = "\n".join(["m", *(dump_stable_json(section) for section in sections)]) + "[null,null]"
    assert RoutingTable(config).find_alias("m").fingerprint == hashlib.sha256(text.encode()).digest()

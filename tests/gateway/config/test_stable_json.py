"""The JSON of config sections that is hashed into cache keys."""

import json

from probity.gateway.config.schema import AliasConfig
from probity.gateway.config.stable_json import dump_stable_json

RELEASE_0_2_0_JSON = (
    '{"targets":[{"upstream":"a","model":null,"priority":null,"weight":null,"usd_per_million_input_tokens":null,'
    '"usd_per_million_output_tokens":0.0,"ignore":[]}],"max_attempts":null,"timeout":60.0,"attempt_timeout":null,'
    '"usage_policy":"compatible","on_invalid":"reject","cache":{"ttl":5.0},"escalate":null,"split":false,"shadow":null,'
    '"confidence":"upstream","calibration":null}'
)


def test_later_settings_with_default_values_are_left_out():
    alias = AliasConfig(targets=[{"upstream": "a", "reference": False}], cache={"ttl": 5}, journal={})
    assert dump_stable_json(alias) == RELEASE_0_2_0_JSON


def test_later_settings_with_other_values_are_included():
    alias = AliasConfig(targets=[{"upstream": "a"}, {"upstream": "b", "reference": True}], journal={"content": False})
    fields = json.loads(dump_stable_json(alias))
    assert [target.get("reference") for target in fields["targets"]] == [None, True]
    assert fields["journal"] == {"content": False}

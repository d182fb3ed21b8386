"""The cost of validating and applying a config does not grow with keys times aliases."""

from unittest import mock

import pytest

from probity.gateway.config.loader import ConfigError, ConfigSource
from probity.gateway.config.schema import Config, KeyConfig
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.processes import write_config
from tests.support.virtual_clock import use_virtual_clock

PRICED_ALIAS = build_alias(build_target("openai", usd_per_million_input_tokens=1))


def build_config_with_keys(key_count, alias_count, **key_settings):
    keys = {f"key{index}": {"key": f"secret{index}", **key_settings} for index in range(key_count)}
    return build_config({f"alias{index}": PRICED_ALIAS for index in range(alias_count)}, keys=keys)


def test_validation_does_not_walk_the_aliases_for_each_key():
    with mock.patch.object(
        Config, "get_escalation_chain", autospec=True, side_effect=Config.get_escalation_chain
    ) as get_chain:
        load_config(build_config_with_keys(50, 20, daily_budget_usd=1))
    assert get_chain.call_count == 20


def test_an_unpriced_target_is_reported_once_for_all_keys(tmp_path):
    config = build_config_with_keys(50, 0, daily_budget_usd=1) | {
        "models": {"m": build_alias({"upstream": "openai", "model": "unlisted"})}
    }
    with pytest.raises(ConfigError) as raised:
        ConfigSource(write_config(tmp_path / "probity.yaml", config)).load()
    assert str(raised.value).count("has no price") == 1


@use_virtual_clock
async def test_applying_a_config_does_not_scan_the_keys_for_each_alias():
    read_counts = []
    for alias_count in (1, 20):
        config = load_config(build_config_with_keys(20, alias_count))
        async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
            with mock.patch.object(KeyConfig, "has_budget", mock.PropertyMock(return_value=False)) as has_budget:
                gateway.app.reconfigure(config)
        read_counts.append(has_budget.call_count)
    assert read_counts[0] == read_counts[1]

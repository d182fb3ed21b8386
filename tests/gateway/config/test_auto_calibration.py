"""The `calibration: auto` setting."""

import pytest

from probity.gateway.config.loader import ConfigError
from probity.gateway.config.validation import list_config_warnings
from tests.support.harness import build_alias, build_config, load_config


def load_calibration_setting(calibration, *targets, name="m", **sections):
    alias = build_alias(*targets or ("typesafe", "openai"), calibration=calibration)
    return load_config(build_config({name: alias}, **{"journal": {}} | sections))


@pytest.mark.parametrize(
    ("calibration", "expected"),
    [("auto", (0.01, 5000)), ({"sample": 0.5}, (0.5, 5000)), ({"max_calls_per_day": 0}, (0.01, 0))],
)
def test_omitted_settings_have_defaults(calibration, expected):
    settings = load_calibration_setting(calibration).models["m"].auto_calibration
    assert (settings.sample, settings.max_calls_per_day) == expected


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ({"sample": 2}, "calibration.sample: should be less than or equal to 1"),
        ({"smple": 1}, "calibration.smple: is not a setting; did you mean sample"),
        (["auto"], "calibration: must be auto, a mapping with sample or max_calls_per_day, or the path of a file"),
        ("./auto", "calibration: the file cannot be read"),
    ],
)
def test_invalid_setting_gives_one_error(calibration, message):
    with pytest.raises(ConfigError, match=rf"\A.*{message}.*\Z"):
        load_calibration_setting(calibration)


def test_error_without_a_journal_gives_the_line_to_add():
    with pytest.raises(ConfigError, match=r"add the top-level line `journal: \{keep_days: 30\}`"):
        load_config(build_config({"m": build_alias("typesafe", "openai", calibration="auto")}))


def test_pattern_alias_requires_the_model_of_each_target():
    with pytest.raises(ConfigError, match=r"targets\[0\]: has no model"):
        load_calibration_setting("auto", {"upstream": "typesafe"}, "openai", name="jev-*")


def test_single_target_gives_a_warning():
    (warning,) = list_config_warnings(load_calibration_setting("auto", "typesafe"))
    assert "only one target" in warning


@pytest.mark.parametrize(
    ("upstreams", "warning_count"), [(["openai"], 1), (["typesafe"], 1), (["typesafe", "openai"], 0)]
)
def test_warning_if_no_key_can_be_sampled(upstreams, warning_count):
    config = load_calibration_setting("auto", keys={"app": {"key": "secret", "upstreams": upstreams}})
    assert len(list_config_warnings(config)) == warning_count

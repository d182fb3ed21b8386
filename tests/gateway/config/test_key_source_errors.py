"""Config errors for `api_key_command` and `api_key_file`."""

import pytest

from probity.gateway.config.loader import ConfigError
from tests.support.harness import build_config, load_config


@pytest.mark.parametrize(
    ("key_source_fields", "expected_message"),
    [
        ({"api_key_command": "gcloud auth print-access-token"}, "must be a list of arguments"),
        ({"api_key_command": ["sk-pasted-4bC9x"]}, "argument 0 is not an executable"),
        ({"api_key_file": "sk-pasted-4bC9x"}, "is not the path of a readable file"),
        ({"api_key_file": "~nobody-4bC9x/token"}, "is not the path of a readable file"),
        ({"api_key_file": __file__, "api_key": "k"}, "has both api_key and api_key_file"),
    ],
)
def test_invalid_key_source_is_a_config_error_that_hides_the_value(key_source_fields, expected_message):
    upstreams = {"host": {"provider": "openai", "url": "http://127.0.0.1:9", **key_source_fields}}
    with pytest.raises(ConfigError, match=expected_message) as raised:
        load_config(build_config({"m": {"targets": [{"upstream": "host"}]}}, upstreams=upstreams))
    assert "4bC9x" not in str(raised.value)

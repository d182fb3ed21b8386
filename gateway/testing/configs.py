"""The fixture's configs, in which every upstream is the simulator."""

import os
from pathlib import Path
from typing import Any, get_args

from ...adapters.presets import PRESETS
from ..config.defaults import DEFAULT_PROVIDERS, DefaultProvider
from ..config.loader import ConfigSource
from ..config.paths import resolve_path
from ..config.placeholders import SecretPlaceholders
from ..config.schema import Config, Hint

ConfigDict = dict[str, Any]

_DEFAULT_ALIAS = "auto"
_ATTEMPT_TIMEOUT_SECONDS = 1
"""The faults `hang` and `slow` reach the fallback after this, instead of 4 to 15 s."""


class AnyModelConfig(Config):
    """It also accepts the model names that a pattern cannot match, such as those with a space."""

    def find_alias_name(self, model: str) -> str:
        return super().find_alias_name(model) or _DEFAULT_ALIAS


def build_default_config(simulator_url: str) -> ConfigDict:
    """Every model falls back through the four providers. A provider's own model names start at that provider."""
    models = {provider.pattern: _build_alias(provider) for provider in DEFAULT_PROVIDERS}
    models |= {name: _build_alias(None) for name in (_DEFAULT_ALIAS, "*")}
    upstreams = {
        provider.name: _build_upstream(provider.name, provider.name, simulator_url) for provider in DEFAULT_PROVIDERS
    }
    return {"upstreams": upstreams, "default_model": _DEFAULT_ALIAS, "models": models}


def load_redirected_config(path: str | os.PathLike[str], simulator_url: str) -> ConfigDict:
    """Return the config at `path` without its secrets, remote stores and real upstreams. Raises ConfigError."""
    config = ConfigSource(Path(path)).load(placeholders=SecretPlaceholders())
    excluded = {"upstreams": True, "server": True, "redis_url": True, "state_dir": True, "journal": {"url"}}
    fields = config.model_dump(mode="json", exclude=excluded, exclude_unset=True, exclude_none=True)  # type: ignore[arg-type]
    fields["upstreams"] = {
        name: _build_upstream(name, upstream.provider, simulator_url) for name, upstream in config.upstreams.items()
    }
    for name, alias in config.models.items():
        for target in fields["models"][name]["targets"]:  # a budget needs a price, and a simulated host publishes none
            target.setdefault("usd_per_million_input_tokens", 0)
        if alias.calibration_file:
            fields["models"][name]["calibration"] = str(resolve_path(alias.calibration_file, config.config_directory))
    return fields


def _build_upstream(name: str, provider: str, url: str) -> ConfigDict:
    """The simulator serves every host by its dialect, so the key carries the upstream's `provider` and `name`."""
    return {"provider": PRESETS[provider].adapter.dialect, "url": url, "api_key": f"{provider}/{name}"}


def _build_alias(first_provider: DefaultProvider | None) -> ConfigDict:
    targets = [
        {"upstream": provider.name, "usd_per_million_input_tokens": 0, "ignore": list(get_args(Hint))}
        | ({} if provider is first_provider else {"model": provider.model})
        for provider in sorted(DEFAULT_PROVIDERS, key=lambda provider: provider is not first_provider)
    ]
    return {"targets": targets, "attempt_timeout": _ATTEMPT_TIMEOUT_SECONDS}

"""Builds the default config from the environment's provider keys, for `probity init` and for serving with no file."""

from collections.abc import Mapping
from typing import NamedTuple

CALLER_KEY_VARIABLE = "PROBITY_API_KEY"


class DefaultProvider(NamedTuple):
    name: str
    variables: tuple[str, ...]
    model: str
    pattern: str


DEFAULT_PROVIDERS = (
    DefaultProvider("typesafe", ("TYPESAFE_API_KEY",), "jev-latest", "jev-*"),
    DefaultProvider("openai", ("OPENAI_API_KEY",), "gpt-6-luna", "gpt-*"),
    DefaultProvider("gemini", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini-decision-2", "gemini-*"),
    DefaultProvider("openrouter", ("OPENROUTER_API_KEY",), "~typesafe/jev-latest", "*/*"),
)
MISSING_PROVIDER_KEY_HINT = "set one of " + ", ".join(provider.variables[-1] for provider in DEFAULT_PROVIDERS)


def find_providers(environment: Mapping[str, str]) -> dict[DefaultProvider, str]:
    """Return each provider that has a key, with the name of the variable that holds the key."""
    variables_by_provider: dict[DefaultProvider, str] = {}
    for provider in DEFAULT_PROVIDERS:
        for variable in provider.variables:
            if environment.get(variable, "").strip():
                variables_by_provider.setdefault(provider, variable)
    return variables_by_provider


def build_default_yaml(
    providers: Mapping[DefaultProvider, str], caller_key: str | None, *, journal: bool = False
) -> str:
    lines = ["# Probity's config. `probity check` validates it; docs/configuration.md has every setting.", ""]
    if caller_key:
        lines += [
            "# Who may call. SDKs send such a key in place of the provider's. `probity keys new` makes more.",
            "keys:",
            "  app:",
            f'    key: "{caller_key}"',
            "    admin: true    # may also read /metrics and the console's status",
            "    # requests_per_minute: 600",
            "",
        ]
    if journal:
        lines += ["# Records each decision, for `probity journal` and calibration. `content: true` adds its content."]
        lines += ["journal: {keep_days: 30}", ""]
    lines += ["# Where calls go. Provider keys stay in the environment.", "upstreams:"]
    for provider, variable in providers.items():
        lines.append(f'  {provider.name}: {{provider: {provider.name}, api_key: "${{{variable}}}"}}')
    lines += ["", "default_model: auto", "models:", "  # A fallback chain: the first healthy target answers."]
    lines += ["  auto:", "    targets:"]
    lines += [f"      - {{upstream: {provider.name}, model: {provider.model}}}" for provider in providers]
    if journal:
        lines += [
            "    # Keeps your thresholds valid on the fallbacks, by sending them billed samples. Needs the journal.",
            "    # calibration: auto",
        ]
    lines += ["    # cache: {ttl: 300}", "", "  # Each provider's own model names go straight to it."]
    for provider in providers:
        lines += [
            f'  "{name}": {{targets: [{{upstream: {provider.name}}}]}}' for name in (provider.model, provider.pattern)
        ]
    return "\n".join(lines) + "\n"

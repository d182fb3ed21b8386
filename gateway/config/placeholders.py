"""Substitutes for unset secret variables, so that a config can be validated on a machine that has no secrets."""

import re

from ...decision.errors import JsonPath

# The settings that can hold a secret or an account's id, without the name of their key or upstream.
_TEXT_SETTINGS = {
    ("keys", "key"),
    *(("upstreams", name) for name in ("api_key", "api_key_file", "api_key_command", "headers", "account", "project")),
}
_SCHEME_BY_URL_SETTING = {
    ("upstreams", "url"): "https",
    ("upstreams", "proxy"): "https",
    ("redis_url",): "redis",
    ("journal", "url"): "postgresql",
}
_ENDS_WITH_PORT = re.compile(r".*://[^/]*:\d+")


class SecretPlaceholders:
    """Equal variables get equal placeholders, and distinct ones distinct placeholders, so duplicate keys are found."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    @property
    def variable_names(self) -> list[str]:
        """The variables that have been substituted."""
        return list(self._numbers)

    def build_value(self, variable: re.Match[str], path: JsonPath) -> str | None:
        """Return text that is valid in place of `variable`, or None if the setting at `path` holds no secret."""
        names = tuple(step for step in path if isinstance(step, str) and step != "<<")
        setting = names[:3:2] if names[:1] in (("keys",), ("upstreams",)) else names
        if setting not in _TEXT_SETTINGS and setting not in _SCHEME_BY_URL_SETTING:
            return None
        number = self._numbers.setdefault(variable[1], len(self._numbers) + 1)
        prefix, suffix = variable.string[: variable.start()], variable.string[variable.end() :]
        if scheme := _SCHEME_BY_URL_SETTING.get(setting):
            return _build_url_part(f"unset-{number}", scheme, prefix, suffix)
        return f"{number:064x}" if prefix.lower() == "sha256:" else f"unset-{number}"


def _build_url_part(name: str, scheme: str, prefix: str, suffix: str) -> str:
    """Return the part of a URL that is valid between `prefix` and `suffix`: a scheme, origin, port, path or `name`."""
    if not prefix:
        return scheme if suffix.startswith("://") else f"{scheme}://{name}"
    if "@" in suffix:
        return name
    if prefix.endswith("["):
        return "::1"
    if prefix.endswith(":"):
        return "1"
    return f"/{name}" if _ENDS_WITH_PORT.fullmatch(prefix) else name

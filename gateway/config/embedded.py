"""Loads the config that a program passes to `Client`, `AsyncClient` or `Probity`."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .loader import ConfigError, ConfigSource
from .schema import Config

ConfigArgument = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class _TextSource(ConfigSource):
    text: bytes = b""

    def read(self) -> bytes:
        return self.text


def load_embedded_config(config: ConfigArgument) -> Config:
    """Load a path, a dict, or with None the commands' default config. Raises ConfigError.

    A dict is read as a file in the working directory would be, so `${NAME}` and relative paths work alike.
    """
    if not isinstance(config, Mapping):
        return ConfigSource.find(Path(config) if config else None).load()
    try:
        text = json.dumps(config, ensure_ascii=False, default=_convert_value).encode()
    except (TypeError, ValueError) as error:
        problem = str(error) if isinstance(error, TypeError) else "it is circular, or has an unpaired surrogate"
        raise ConfigError(f"The config dict cannot be serialized: {problem}.") from None
    try:
        return _TextSource(None, text=text).load()
    except ConfigError as error:  # the loader attributes a config with no file to the environment
        raise ConfigError("\n".join(line.removeprefix("environment: ") for line in str(error).splitlines())) from None


def _convert_value(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")

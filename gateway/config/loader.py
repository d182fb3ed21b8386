"""Loads a validated `Config` from a file, or from the environment alone."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ...decision.calibration.file import read_calibration
from ...decision.calibration.format import Calibration
from ...decision.errors import JsonPath, ProbityError, format_json_path
from .defaults import CALLER_KEY_VARIABLE, MISSING_PROVIDER_KEY_HINT, build_default_yaml, find_providers
from .paths import resolve_path, resolve_url_paths
from .placeholders import SecretPlaceholders
from .prices import load_price_lists
from .redaction import redact_if_secret
from .schema import Config, ConfigSection, StateConfig
from .state_directory import find_default_state_directory, find_service_config, is_access_denied
from .validation import (
    check_ca_files,
    check_calibration_references,
    check_key_sources,
    find_config_problems,
    format_suggestion,
)
from .yaml_document import YamlDocument

DEFAULT_CONFIG_PATH = Path("probity.yaml")
_SEE_DOCS = "see docs/configuration.md"
_URL_SYNONYMS = ("base_url", "api_base", "server_url", "endpoint")
_ConfigType = TypeVar("_ConfigType", bound=StateConfig)


class ConfigError(ProbityError):
    """The message has one line for each problem, and contains no secret."""


@dataclass(frozen=True)
class ConfigSource:
    """A config's file and command-line overrides, kept so that the config can be reloaded."""

    path: Path | None
    server_overrides: Mapping[str, Any] = field(default_factory=dict)
    loaded_files: dict[Path, bytes | None] = field(default_factory=dict)
    """The contents of each file that the last load read, even if invalid. None for an unreadable file."""

    @classmethod
    def find(cls, path: Path | None, **overrides: Any) -> "ConfigSource":
        server_overrides = {name: value for name, value in overrides.items() if value is not None}
        return cls(path or (DEFAULT_CONFIG_PATH if DEFAULT_CONFIG_PATH.exists() else None), server_overrides)

    @classmethod
    def find_for_calls(cls, path: Path | None) -> "ConfigSource":
        """Find the config for a command that calls providers.

        Raise ConfigError if there is only the system service's config. Ignoring it would bypass the service's ledger,
        and selecting it implicitly would spend the service's credit.
        """
        source = cls.find(path)
        if not source.path and (service_config := find_service_config()):
            raise ConfigError(
                f"There is no {DEFAULT_CONFIG_PATH} in this directory. Pass --config {service_config} to use the "
                "service's config and ledger, or run `probity init` to create a config with a separate ledger."
            )
        return source

    def __str__(self) -> str:
        return str(self.path or "the provider keys in the environment")

    def read(self) -> bytes:
        if self.path:
            try:
                return self._read_file(self.path)
            except OSError as error:
                raise ConfigError(f"{self.path}: {error.strerror}") from None
        if (misnamed_path := DEFAULT_CONFIG_PATH.with_suffix(".yml")).exists():
            raise ConfigError(
                f"{misnamed_path} would be ignored. Rename it {DEFAULT_CONFIG_PATH}, or pass --config {misnamed_path}."
            )
        if not (providers := find_providers(os.environ)):
            raise ConfigError(
                f"There is no {DEFAULT_CONFIG_PATH} and no provider key. "
                f"Pass --config FILE, or {MISSING_PROVIDER_KEY_HINT}. "
                "To try Probity without a key, run `probity demo`."
            )
        has_key = CALLER_KEY_VARIABLE in os.environ
        return build_default_yaml(providers, f"${{{CALLER_KEY_VARIABLE}}}" if has_key else None).encode()

    def load(self, *, read_calibrations: bool = True, placeholders: SecretPlaceholders | None = None) -> Config:
        """Return the validated config. If `read_calibrations` is false, calibration files need not exist.

        With `placeholders`, secret variables, key files and key commands need not exist, and the config must not be
        used for a call or a connection.
        """
        name = str(self.path) if self.path else None
        self.loaded_files.clear()
        read_file = self._read_file if read_calibrations else None
        return self._resolve_state_paths(
            parse_config(
                self.read(), os.environ, name, self.server_overrides, self._config_directory, read_file, placeholders
            )
        )

    def read_current_files(self) -> dict[Path, bytes | None]:
        """Return the current contents of the files in `loaded_files`."""
        contents: dict[Path, bytes | None] = dict.fromkeys(self.loaded_files)
        for path in contents:
            with suppress(OSError):
                contents[path] = path.read_bytes()
        return contents

    def _read_file(self, path: Path) -> bytes:
        self.loaded_files[path] = None
        text = self.loaded_files[path] = path.read_bytes()
        return text

    @property
    def _config_directory(self) -> Path:
        return self.path.absolute().parent if self.path else Path.cwd()

    def load_state(self) -> StateConfig:
        """Load only the state settings, so that commands such as `spend` need no provider keys."""
        document = YamlDocument(self.read() if self.path else b"", os.environ, sections=StateConfig.model_fields)
        return self._resolve_state_paths(_validate_document(StateConfig, document, str(self.path)))

    def _resolve_state_paths(self, config: _ConfigType) -> _ConfigType:
        directory = self._config_directory
        state_dir = config.state_dir or find_default_state_directory(directory)
        updates: dict[str, Any] = {"state_dir": resolve_path(state_dir, directory)}
        if config.redis_url:
            updates["redis_url"] = resolve_url_paths(config.redis_url, directory)
        if (journal := config.journal) and journal.url:
            updates["journal"] = journal.model_copy(update={"url": resolve_url_paths(journal.url, directory)})
        return config.model_copy(update=updates)

    def reload(self, current_config: Config) -> Config:
        """Load the config again. Raise ConfigError if it differs from `current_config` in a restart-only setting."""
        new_config = self.load()
        restart_only = ("host", "port", "workers")
        changed_settings = [
            f"server.{name}"
            for name in restart_only
            if getattr(current_config.server, name) != getattr(new_config.server, name)
        ]
        changed_settings += [
            name
            for name in ("redis_url", "state_dir", "journal")
            if getattr(current_config, name) != getattr(new_config, name)
        ]
        if changed_settings:
            raise ConfigError(f"{self.path}: changing {', '.join(changed_settings)} requires a restart")
        return new_config


def check_state_directory_optional(config: Config, write_error: str) -> None:
    """Raise ConfigError if a budget or the journal needs `state_dir`, which is unwritable because of `write_error`."""
    has_budget = not config.redis_url and any(key.has_budget for key in config.keys.values())
    if has_budget or (config.journal and not config.journal.url):
        stored_data = "a budget" if has_budget else "the journal"
        raise ConfigError(
            f"state_dir: {config.state_dir} cannot be written ({write_error}), and {stored_data} is stored there."
            " Set state_dir to a writable directory."
        )


def require_state_access(config: StateConfig) -> None:
    """Raise ConfigError if `state_dir` belongs to another user, as the service's does."""
    if config.state_dir and is_access_denied(config.state_dir):
        raise ConfigError(
            f"state_dir: permission denied for {config.state_dir}. Run this command as the directory's owner, "
            "or as root with sudo, so that it uses the gateway's ledger and journal."
        )


def parse_config(
    text: bytes,
    environment: Mapping[str, str],
    file_name: str | None,
    server_overrides: Mapping[str, Any] = {},
    config_directory: Path = Path(),
    read_file: Callable[[Path], bytes] | None = None,
    placeholders: SecretPlaceholders | None = None,
) -> Config:
    document = YamlDocument(text, environment, placeholders=placeholders)
    config_fields = document.value
    if (
        server_overrides
        and isinstance(config_fields, dict)
        and isinstance(config_fields.setdefault("server", {}), dict)
    ):
        config_fields["server"] |= server_overrides
    config = _validate_document(Config, document, file_name)
    problems = [
        *find_config_problems(config),
        *(() if placeholders else check_key_sources(config, config_directory)),
        *check_ca_files(config, config_directory),
    ]
    calibrations = {}
    for name, alias in config.models.items():
        if alias.auto_calibration:
            calibrations[name] = Calibration(reference_target=alias.reference_target.get_label(name), maps=())
        elif read_file and (file := alias.calibration_file):
            path = ("models", name, "calibration")
            try:
                calibrations[name] = read_calibration(read_file(resolve_path(file, config_directory)))
            except OSError as error:
                problems.append((path, f"the file cannot be read ({error.strerror}); `probity calibrate` writes it"))
            except ValueError as error:
                problems.append((path, f"the file {error}"))
    config = config.with_files(config_directory, calibrations)
    if problems := [*problems, *check_calibration_references(config)]:
        raise _build_config_error(problems, document, file_name)
    load_price_lists(config)
    return config


def _validate_document(schema: type[_ConfigType], document: YamlDocument, file_name: str | None) -> _ConfigType:
    if document.problems:
        raise _build_config_error(document.problems, document, file_name)
    try:
        return schema.model_validate(document.value)
    except ValidationError as error:
        raise _build_config_error(map(_explain_validation_error, error.errors()), document, file_name) from None


def _build_config_error(
    problems: Iterable[tuple[JsonPath, str]], document: YamlDocument, file_name: str | None
) -> ConfigError:
    lines = []
    for path, problem in problems:
        line_number = document.find_line_number(path)
        location = "environment" if not file_name else f"{file_name}:{line_number}" if line_number else file_name
        redacted_path = tuple(redact_if_secret(step) if isinstance(step, str) else step for step in path)
        lines.append(f"{location}: {format_json_path(redacted_path) if path else 'the file'}: {problem}")
    return ConfigError(document.redact_secrets("\n".join(lines)))


def _explain_validation_error(error: ErrorDetails) -> tuple[JsonPath, str]:
    path = tuple(step for step in error["loc"] if step != "[key]")
    match error["type"]:
        case "extra_forbidden":
            sections = ConfigSection.__subclasses__()
            setting_names = {*Config.model_fields, *(name for section in sections for name in section.model_fields)}
            name = str(path[-1])
            if name in setting_names:
                return path, "is not a valid key in this section; check its indentation and spelling"
            hint = "did you mean url?" if name in _URL_SYNONYMS else format_suggestion(name, setting_names, _SEE_DOCS)
            return path, f"is not a setting; {hint}"
        case "float_parsing":
            return path, "must be a number with no unit; durations are in seconds"
        case "missing":
            return path, "is required; add it"
        case "too_short":
            return path, "is empty; add at least one item"
        case "model_type" | "dict_type":
            return path, f"must be a mapping of names to values; {_SEE_DOCS}"
    return path, error["msg"].removeprefix("Value error, ").removeprefix("Input ")

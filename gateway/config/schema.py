"""The config's settings, with their types and defaults. docs/configuration.md explains them.

Field names are public. Their names and order are also hashed into cache keys, so neither may change. Add a new field at
the end of its class, where `stable_json.py` leaves its default value out of the hash. A field's docstring
is its description in `probity schema`.
"""

import hashlib
import ipaddress
import math
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, cast
from urllib.parse import urlsplit

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from ...adapters.presets import PRESETS, Preset
from ...decision.calibration.format import Calibration
from ...decision.capabilities import Capabilities
from .redaction import redact_if_secret

NAME_PATTERN = r"[A-Za-z0-9_.-]{1,64}"

_URL_SETTINGS = ("account", "project", "location")
_HASH_PREFIX = "sha256:"
_API_VERSION = re.compile(r"/(?:v\d+(?:alpha\d*|beta\d*)?|alpha)(?=/|$)")
_BASE_PATH = re.compile(rf"(.*){_API_VERSION.pattern}/*")


def _build_pattern_validator(pattern: str, error_message: str) -> AfterValidator:
    def validate(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(error_message)
        return value

    return AfterValidator(validate)


def _is_host(host: str | None) -> bool:
    """Return whether `host` is a host name or an IP address. Raise ValueError for a malformed address."""
    if host and re.fullmatch(r"\d+(\.\d+){3}|.*:.*", host):
        return bool(ipaddress.ip_address(host))
    return bool(host and re.fullmatch(r"(?:[\w.-]|\{account\}|\{model\})+", host))


def _build_url_validator(*schemes: str) -> AfterValidator:
    def validate(url: str) -> str:
        try:
            parts = urlsplit(url)
            is_valid = (
                parts.scheme in schemes and (parts.scheme == "unix" or _is_host(parts.hostname)) and parts.port != 0
            )
        except ValueError:
            is_valid = False
        if not is_valid or not re.fullmatch(r"[!-~]+", url):
            prefixes = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"must be a valid URL (check its host and port) that starts with {prefixes}")
        return url

    return AfterValidator(validate)


Name = Annotated[
    str, _build_pattern_validator(NAME_PATTERN, "must be 1 to 64 letters, digits, dots, dashes or underscores")
]
ModelName = Annotated[
    str, _build_pattern_validator(r"[!-~]{1,256}", "must be 1 to 256 ASCII characters with no spaces")
]
_SECRET_VALIDATOR = _build_pattern_validator(r"[!-~]+", "must be ASCII with no spaces or line breaks")
# A single secret is validated before it is wrapped in a list, so that its error has no list index.
Secrets = Annotated[
    list[Annotated[str, _SECRET_VALIDATOR]],
    Field(min_length=1),
    BeforeValidator(lambda value: [cast(Any, _SECRET_VALIDATOR.func)(value.strip())] if type(value) is str else value),
]
HeaderName = Annotated[str, _build_pattern_validator(r"[A-Za-z0-9_-]+", "is not a valid header name")]
HeaderValue = Annotated[str, _build_pattern_validator(r"[ -~]*", "must be ASCII with no line breaks")]
Origin = Annotated[
    str, _build_pattern_validator(r"https?://[^/\s*]+", "must be an origin such as https://app.example, with no path")
]
Seconds = Annotated[float, Field(gt=0, le=86400)]
Count = Annotated[int, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0)]
Hint = Literal[
    "prompt_cache",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_breakpoint",
    "safety_identifier",
    "user",
    "session_id",
    "trace",
    "mode",
    "max_staleness",
]


def _complete_url_path(path: str, default_path: str) -> str:
    """Complete `path` if it is a base URL's: a prefix of `default_path`, or ending in an API version."""
    if default_path.startswith(path.rstrip("/").removesuffix("/v1") + "/"):
        return default_path
    if not (base_match := _BASE_PATH.fullmatch(path)):
        return path
    provider_prefix = _API_VERSION.split(default_path)[0]
    if provider_prefix and base_match[1].endswith(provider_prefix):
        return base_match[1].removesuffix(provider_prefix) + default_path
    return f"{path.rstrip('/')}/{default_path.rpartition('/')[2]}"


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)


class ServerConfig(ConfigSection):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on. One that is not loopback needs `keys`."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The TCP port to listen on."""
    workers: int = Field(default=1, ge=1, le=256)
    """The number of worker processes."""
    cors_origins: list[Origin] = []
    """Origins whose web pages may call the gateway, such as https://app.example."""
    drain_delay: int = Field(default=1, ge=0)
    """Seconds that a stopping gateway keeps serving after /ready starts to fail."""


class LimitsConfig(ConfigSection):
    max_body_bytes: Count = 32 * 2**20
    """The size of a request's body, before and after decompression."""
    max_reply_bytes: Count = 32 * 2**20
    """The size of an upstream's reply, before and after decompression."""
    max_in_flight: Count = 2048
    """Concurrent requests. A batch counts as one."""
    max_buffered_bytes: Count = 512 * 2**20
    """The estimated memory of the requests in flight and their replies."""
    upload_timeout: Seconds = 30
    """Seconds allowed for each of: receiving the headers, receiving the body, and sending the reply."""
    batch_concurrency: Count = 16
    """How many states of one batch are processed at once."""
    max_cache_bytes: Count = 64 * 2**20
    """The size of the cache, in the process or in Redis."""
    max_shadow_calls: Count = 32
    """Concurrent shadow calls, and concurrent calibration samples to each target."""

    @model_validator(mode="after")
    def _check_buffer_size(self) -> Self:
        if self.max_buffered_bytes < self.max_body_bytes:
            raise ValueError(
                f"max_buffered_bytes ({self.max_buffered_bytes}) is less than max_body_bytes ({self.max_body_bytes}); "
                "increase max_buffered_bytes or decrease max_body_bytes"
            )
        return self


class KeyConfig(ConfigSection):
    key: Secrets = Field(repr=False)
    """The secret, or `sha256:` and its hash, or a list of those. `probity keys new` generates one."""
    models: list[ModelName] | None = None
    """The aliases that the key may request. By default, all."""
    requests_per_minute: Count | None = None
    """The key's rate limit. Each state of a batch counts as a request."""
    daily_budget_usd: Dollars | None = None
    """Once it is spent, requests get a 402 until 00:00 UTC."""
    monthly_budget_usd: Dollars | None = None
    """Once it is spent, requests get a 402 until the 1st of the next month."""
    admin: bool = False
    """Whether the key may read /metrics, the console's status, and every key's requests."""
    upstreams: list[str] | None = None
    """The only upstreams that the key's content may reach. By default, all."""

    @property
    def has_budget(self) -> bool:
        return self.daily_budget_usd is not None or self.monthly_budget_usd is not None

    @property
    def digests(self) -> list[bytes]:
        return [
            bytes.fromhex(secret[len(_HASH_PREFIX) :]) if _is_hashed(secret) else compute_secret_digest(secret)
            for secret in self.key
        ]

    @field_validator("key")
    @classmethod
    def _check_hash_format(cls, secrets: list[str]) -> list[str]:
        if any(
            _is_hashed(secret) and not re.fullmatch(r"[0-9a-fA-F]{64}", secret[len(_HASH_PREFIX) :])
            for secret in secrets
        ):
            raise ValueError("must be sha256: followed by 64 hex digits if hashed; `probity keys new` generates a hash")
        return secrets


def compute_secret_digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def hash_secret(secret: str) -> str:
    return _HASH_PREFIX + compute_secret_digest(secret).hex()


def _is_hashed(secret: str) -> bool:
    return secret.lower().startswith(_HASH_PREFIX)


class UpstreamConfig(ConfigSection):
    provider: str
    """The preset that gives the dialect, URL and capabilities."""
    api_key: Secrets = Field(default=[], repr=False)
    """The provider's key, or a list of keys to use as a pool."""
    api_key_file: Path | None = None
    """A file that holds a key that changes."""
    api_key_command: Annotated[list[str], Field(min_length=1)] | None = Field(default=None, repr=False)
    """The arguments of a command that prints a key. No shell is run."""
    api_key_refresh: Seconds = 180
    """Seconds between runs of `api_key_command`, if its token has no expiry time."""
    requests_per_minute: Annotated[int, Field(gt=0, le=10**6)] | None = None
    """The maximum number of calls with each provider key in any 60 s."""
    max_wait: float = Field(default=1, ge=0, le=60)
    """Seconds that a request waits at `requests_per_minute` before the next target is tried."""
    url: Annotated[str, _build_url_validator("http", "https")] | None = Field(default=None, repr=False)
    """The endpoint, or a base URL to which the provider's path is appended."""
    account: Name | None = None
    """Cloudflare's account id."""
    project: Name | None = None
    """Vertex AI's project id."""
    location: Annotated[
        str, _build_pattern_validator(r"[a-z0-9-]{1,40}", "must be a Vertex location: global, us or eu")
    ] = "global"
    """Vertex AI's location: global, us or eu."""
    headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    """Extra HTTP headers for every call."""
    capabilities: dict[str, Any] = {}
    """Overrides of what the upstream accepts."""
    rounding: float | None = Field(default=None, ge=0, le=0.1)
    """The step to which the upstream rounds probabilities, such as 0.01."""
    max_sum_error: float | None = Field(default=None, ge=0, lt=1)
    """How far rounding may move the sum of an answer's probabilities from 1."""
    allow_truncation: bool = False
    """Whether to accept a reply for which the upstream truncated the input."""
    proxy: Annotated[str, _build_url_validator("http", "https")] | None = Field(default=None, repr=False)
    """An HTTP proxy's URL. Proxy variables in the environment are ignored."""
    ca_file: str | None = None
    """PEM certificates to trust instead of the system's."""

    @property
    def preset(self) -> Preset:
        return PRESETS[self.provider]

    @property
    def endpoint(self) -> str:
        origin = self.preset.origin
        parts = urlsplit(self.url or (origin(self.location) if callable(origin) else origin) or "")
        url = parts._replace(path=_complete_url_path(parts.path, self.preset.path)).geturl()
        for name in _URL_SETTINGS:
            url = url.replace(f"{{{name}}}", getattr(self, name) or f"{{{name}}}")
        return url

    def build_key_header(self, secret: str, *, is_token: bool = False) -> tuple[str, str]:
        name = "authorization" if is_token and self.preset.accepts_oauth_tokens else self.preset.key_header
        return name, f"Bearer {secret}" if name == "authorization" else secret

    def get_capabilities(self, model: str) -> Capabilities:
        return msgspec.structs.replace(self.preset.get_capabilities(model), **self.capabilities)

    @field_validator("api_key", mode="wrap")
    @classmethod
    def _check_keys_are_distinct(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> list[str]:
        secrets: list[str] = [] if value is None else validate(value)
        if len(set(secrets)) < len(secrets):
            raise ValueError("contains a duplicate key; remove the duplicate")
        return secrets

    @field_validator("api_key_command", mode="before")
    @classmethod
    def _reject_shell_string(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError("must be a list of arguments, such as [gcloud, auth, print-access-token]; no shell is run")
        return value

    @field_validator("provider")
    @classmethod
    def _check_provider(cls, provider: str) -> str:
        if provider not in PRESETS:
            raise ValueError(f"must be one of {', '.join(PRESETS)}")
        return provider

    @field_validator("capabilities")
    @classmethod
    def _convert_capabilities(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        for name in overrides.keys() - Capabilities.__struct_fields__:
            raise ValueError(
                f"has the unknown field `{redact_if_secret(name)}`; docs/providers.md lists the capabilities"
            )
        try:
            capabilities = msgspec.convert(overrides, Capabilities, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(re.sub(r"value '.*'", "value", str(error))) from None
        return {name: getattr(capabilities, name) for name in overrides}

    @model_validator(mode="after")
    def _check_capabilities(self) -> Self:
        for name in self.preset.adapter.unsupported_capabilities:
            if self.capabilities.get(name):
                raise ValueError(
                    f"the {self.preset.adapter.dialect} dialect cannot represent {name}; remove it from capabilities"
                )
        capabilities = self.get_capabilities("")
        if capabilities.image_form != "assets" and (
            capabilities.images_in_instructions or capabilities.images_in_criteria
        ):
            raise ValueError("capabilities: images_in_instructions and images_in_criteria require image_form: assets")
        for quantity in ("options", "levels", "image_side"):
            if getattr(capabilities, f"min_{quantity}") > (getattr(capabilities, f"max_{quantity}") or math.inf):
                raise ValueError(
                    f"capabilities: min_{quantity} exceeds max_{quantity}, so no request would be accepted"
                )
        return self

    @model_validator(mode="after")
    def _check_endpoint_and_key(self) -> Self:
        if not (self.url or self.preset.origin):
            raise ValueError(f"{self.provider} has no default URL; add url")
        if "@" in urlsplit(self.endpoint).netloc:
            raise ValueError("url contains credentials; move them to api_key or headers")
        for name in _URL_SETTINGS:
            if f"{{{name}}}" in self.endpoint:
                raise ValueError(f"{self.provider} requires the {name} id; add {name}")
        sources = [name for name in ("api_key", "api_key_file", "api_key_command") if getattr(self, name)]
        if len(sources) > 1:
            raise ValueError(f"has both {sources[0]} and {sources[1]}; remove one")
        if self.preset.needs_key and not (sources or self.url or self.headers):
            raise ValueError(f"{self.provider} requires a key; add api_key")
        return self


class TargetConfig(ConfigSection):
    upstream: str
    """A name under `upstreams`."""
    model: ModelName | None = None
    """The upstream's name for the model. By default, the name that the caller sent."""
    priority: int | None = None
    """The lowest is tried first. By default, the target's index in the list."""
    weight: float | None = Field(default=None, gt=0)
    """The target's share of requests among targets of the same priority."""
    usd_per_million_input_tokens: Dollars | None = None
    """The price of input, for budgets and metrics. It overrides the published price."""
    usd_per_million_output_tokens: Dollars = 0
    """The price of output."""
    ignore: list[Hint] = []
    """Optional request fields that may be omitted for this target."""
    reference: bool = False
    """Whether the other targets are calibrated to this one. By default, the first target is the reference."""

    def get_label(self, alias: str) -> str:
        """Return upstream/model, or upstream/* if the callers of the pattern `alias` name the model."""
        return f"{self.upstream}/{self.model or ('*' if '*' in alias else alias)}"


class CacheConfig(ConfigSection):
    ttl: float = Field(gt=0, le=366 * 86400)
    """Seconds for which a reply is reused."""


class EscalateConfig(ConfigSection):
    below: float = Field(gt=0, le=1)
    """An answer whose top probability is below this is escalated."""
    to: ModelName
    """The alias that answers escalated questions."""
    timeout: Seconds | None = None
    """Seconds allowed for the escalation."""


class ShadowConfig(ConfigSection):
    to: ModelName
    """The alias that receives copies of requests."""
    sample: float = Field(default=1, ge=0, le=1)
    """The fraction of requests that are copied."""


class AutoCalibrationConfig(ConfigSection):
    sample: float = Field(default=0.01, ge=0, le=1)
    """The fraction of requests that are sampled once their question groups have enough pairs."""
    max_calls_per_day: int = Field(default=5000, ge=0, le=10**9)
    """The maximum number of sample calls in a UTC day, over all workers and replicas."""


class AliasJournalConfig(ConfigSection):
    """An alias's overrides of `JournalConfig`. None inherits the value."""

    content: bool | None = None
    """Overrides `journal.content`."""
    questions: bool | None = None
    """Overrides `journal.questions`."""


class AliasConfig(ConfigSection):
    targets: list[TargetConfig] = Field(min_length=1)
    """The models that can answer. A plain list is a fallback chain."""
    max_attempts: int | None = Field(default=None, ge=1, le=100)
    """The attempts for one request. By default 3, or the number of targets if that is more."""
    timeout: Seconds = 60
    """The deadline of a request, in seconds, including all attempts."""
    attempt_timeout: Seconds | None = None
    """The hedge delay, in seconds. By default it is learned from the target's latency."""
    usage_policy: Literal["compatible", "reported", "strict"] = "compatible"
    """How to handle token counts that a target does not report."""
    on_invalid: Literal["reject", "fallback"] = "reject"
    """After a reply fails verification, `reject` returns a 502, and `fallback` tries the next target."""
    cache: CacheConfig | None = None
    """Reuses the reply to an identical request."""
    escalate: EscalateConfig | None = None
    """Sends the questions with uncertain answers to another alias."""
    split: bool = False
    """Whether to split a request that has more questions than a target accepts."""
    shadow: ShadowConfig | None = None
    """Sends copies of requests to another alias, and compares the answers."""
    confidence: Literal["upstream", "dialect"] = "upstream"
    """Whether `confidence` is the upstream's value, or is computed as the caller's dialect defines it."""
    calibration: Path | AutoCalibrationConfig | None = None
    """`auto`, a mapping of its settings, or the path of a file that `probity calibrate` wrote."""
    require_calibration: bool = False
    """Whether to skip a target that has no map for one of the request's questions."""
    journal: AliasJournalConfig = AliasJournalConfig()
    """This alias's overrides of the top-level `journal`."""
    _removed_reference: TargetConfig | None = PrivateAttr(default=None)

    @field_validator("calibration", mode="before")
    @classmethod
    def _parse_calibration(cls, value: Any) -> Any:
        """Select the union's member here, so that an error describes only that member."""
        if isinstance(value, dict):
            return AutoCalibrationConfig.model_validate(value)
        if isinstance(value, str) and value.strip() == "auto":
            return AutoCalibrationConfig()
        if not isinstance(value, str | Path | AutoCalibrationConfig | None):
            raise ValueError("must be auto, a mapping with sample or max_calls_per_day, or the path of a file")
        return value

    @property
    def auto_calibration(self) -> AutoCalibrationConfig | None:
        return self.calibration if isinstance(self.calibration, AutoCalibrationConfig) else None

    @property
    def calibration_file(self) -> Path | None:
        return self.calibration if isinstance(self.calibration, Path) else None

    @property
    def policies(self) -> list[str]:
        enabled = [name for name in ("cache", "escalate", "split", "shadow", "calibration") if getattr(self, name)]
        return [*enabled, "confidence"] if self.confidence == "dialect" else enabled

    @property
    def priorities(self) -> list[int]:
        return [index if target.priority is None else target.priority for index, target in enumerate(self.targets)]

    @property
    def first_target(self) -> TargetConfig:
        """The first listed among the targets with the lowest priority number."""
        return self.targets[self.priorities.index(min(self.priorities))]

    @property
    def reference_target(self) -> TargetConfig:
        """The target to which the others are calibrated. After `remove_fallbacks`, it may not be in `targets`."""
        marked_target = next((target for target in self.targets if target.reference), None)
        return self._removed_reference or marked_target or self.first_target

    def list_calibrated_labels(self, alias: str) -> list[str]:
        """Return the distinct labels of the targets other than the reference. `alias` is this section's name."""
        labels = dict.fromkeys(target.get_label(alias) for target in self.targets)
        return [label for label in labels if label != self.reference_target.get_label(alias)]

    def remove_fallbacks(self) -> Self:
        """Return a copy that has only `first_target`, and the same `reference_target`."""
        alias = self.model_copy(update={"targets": [self.first_target]})
        alias._removed_reference = self.reference_target
        return alias


class JournalConfig(ConfigSection):
    keep_days: float = Field(default=30, gt=0, le=36_500)
    """Older entries are deleted, unless they have a label."""
    max_bytes: Annotated[int, Field(ge=2**20)] = 10 * 2**30
    """Above about this size, the oldest entries of the largest keys are deleted."""
    content: bool = False
    """Whether to store each request's content. It implies `questions`."""
    questions: bool = False
    """Whether to store the questions' instructions, criteria and levels."""
    url: Annotated[str, _build_pattern_validator(r"postgres(ql)?://[!-~]*", "must start with postgresql://")] | None = (
        Field(default=None, repr=False)
    )
    """A PostgreSQL URL, to use instead of a file in `state_dir`."""
    label_keep_days: float = Field(default=400, gt=0, le=36_500)
    """How long a labelled entry is kept. It never shortens `keep_days`."""


class JournalPolicy(NamedTuple):
    """Whether the journal stores an alias's content, and the text of its questions."""

    content: bool = False
    questions: bool = False


class StateConfig(ConfigSection):
    """The storage settings, which are all that read-only commands such as `spend` need."""

    state_dir: Path | None = None
    """The directory of the ledger and the journal. By default $STATE_DIRECTORY, or .probity beside the config."""
    # `ConfigSource.load` sets the default of `state_dir`. If it is None, nothing is stored on disk.
    journal: JournalConfig | None = None
    """Enables a stored record of requests and their answers."""
    redis_url: Annotated[str, _build_url_validator("redis", "rediss", "unix")] | None = Field(default=None, repr=False)
    """Redis or Valkey, for limits, spend and a cache that machines share."""


class Config(StateConfig):
    server: ServerConfig = ServerConfig()
    """The listening socket and the worker processes."""
    limits: LimitsConfig = LimitsConfig()
    """The limits of each worker process."""
    keys: dict[Name, KeyConfig] = {}
    """The callers' keys, by name. With none, the gateway listens only on loopback."""
    upstreams: dict[Name, UpstreamConfig] = Field(min_length=1)
    """The providers' endpoints, by name."""
    default_model: ModelName | None = None
    """The alias for a request that names no model."""
    models: dict[ModelName, AliasConfig] = Field(min_length=1)
    """The aliases that callers request. A name with `*` is a pattern."""
    _calibrations: dict[str, Calibration] = PrivateAttr(default_factory=dict)
    _config_directory: Path = PrivateAttr(default=Path())

    @property
    def config_directory(self) -> Path:
        """The base directory of relative paths."""
        return self._config_directory

    def get_calibration(self, alias: str) -> Calibration | None:
        """Return the parsed file of `alias`. With `calibration: auto` it has no maps, as those are in the journal."""
        return self._calibrations.get(alias)

    def get_journal_policy(self, alias: str) -> JournalPolicy:
        """Return the `journal` settings with the overrides of `alias` applied. `content` implies `questions`."""
        if self.journal is None:
            return JournalPolicy()
        overrides = self.models[alias].journal
        content = self.journal.content if overrides.content is None else overrides.content
        questions = self.journal.questions if overrides.questions is None else overrides.questions
        return JournalPolicy(content, content or questions)

    def with_files(self, config_directory: Path, calibrations: dict[str, Calibration]) -> Self:
        """Return a copy with `config_directory`, and the parsed calibration file of each alias."""
        config = self.model_copy()
        config._config_directory, config._calibrations = config_directory, calibrations
        return config

    def remove_fallbacks(self) -> Self:
        """Return a copy in which each alias has only its first target, even among targets of equal priority."""
        return self.model_copy(
            update={"models": {name: alias.remove_fallbacks() for name, alias in self.models.items()}}
        )

    def find_alias_name(self, model: str) -> str | None:
        """Return the alias named `model`, or else the first pattern that matches it."""
        if model in self.models and "*" not in model:
            return model
        # A pattern forwards the caller's text as the upstream's model name, which can be part of a URL.
        if not re.fullmatch(r"[A-Za-z0-9~@][A-Za-z0-9~@_.:/+-]{0,127}", model):
            return None
        return next((name for name in self.models if "*" in name and fnmatchcase(model, name)), None)

    def get_escalation_chain(self, alias: str) -> list[str]:
        """Return `alias`, followed by the aliases that its calls can be escalated to."""
        chain = [alias]
        while escalate := self.models[chain[-1]].escalate:
            next_alias = self.find_alias_name(escalate.to)
            if next_alias is None or next_alias in chain:
                break
            chain.append(next_alias)
        return chain

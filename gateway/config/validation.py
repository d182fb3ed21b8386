"""Validation that spans config sections or reads files. Each problem has a path, and a message with the fix."""

import os
import shutil
import ssl
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ...decision.errors import JsonPath
from .hosts import is_loopback
from .paths import resolve_path
from .prices import load_price_list
from .redaction import redact_if_secret
from .schema import Config, TargetConfig

Problems = Iterator[tuple[JsonPath, str]]


def find_config_problems(config: Config) -> Problems:
    yield from _check_targets(config)
    yield from _check_calibration_settings(config)
    yield from _check_auto_calibration(config)
    yield from _check_journal_settings(config)
    reference_problems = list(_check_alias_references(config))
    yield from reference_problems
    if not reference_problems:  # these checks follow alias references
        yield from _check_alias_cycles(config)
        yield from _check_escalation_usage_policies(config)
        yield from _check_budget_prices(config)
    yield from _check_caller_keys(config)
    yield from _check_key_upstreams(config)
    yield from _check_shared_provider_keys(config)


def check_key_sources(config: Config, config_directory: Path) -> Problems:
    """Check `api_key_file` and `api_key_command`. Messages omit their values, which could be a pasted key."""
    for name, upstream in config.upstreams.items():
        if upstream.api_key_file and not os.access(resolve_path(upstream.api_key_file, config_directory), os.R_OK):
            yield ("upstreams", name, "api_key_file"), "is not the path of a readable file"
        for program in (upstream.api_key_command or [])[:1]:
            if not shutil.which(config_directory / program if "/" in program else program):
                yield ("upstreams", name, "api_key_command"), "argument 0 is not an executable"


def check_ca_files(config: Config, config_directory: Path) -> Problems:
    for name, upstream in config.upstreams.items():
        if upstream.ca_file:
            try:
                ssl.create_default_context(cafile=resolve_path(upstream.ca_file, config_directory))
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else "the path is not valid"
                hint = "a relative path is resolved against the config directory"
                yield ("upstreams", name, "ca_file"), f"cannot be read as PEM certificates: {reason}; {hint}"


def check_calibration_references(config: Config) -> Problems:
    """Reject a file with another reference if the alias names its reference or requires calibration."""
    for name, alias in config.models.items():
        is_strict = alias.require_calibration or alias.reference_target.reference
        if is_strict and (mismatch := describe_reference_mismatch(config, name)):
            yield ("models", name, "calibration"), f"the file {mismatch}"


def list_config_warnings(config: Config) -> list[str]:
    """Describe the settings that are probably mistakes, but are valid."""
    warnings = []
    for name, alias in config.models.items():
        if mismatch := describe_reference_mismatch(config, name):
            warnings.append(f"The calibration of {name} {mismatch}")
        if alias.auto_calibration and not alias.list_calibrated_labels(name):
            warnings.append(f"The calibration of {name} has no effect, as it has only one target; add a fallback")
        elif alias.auto_calibration and config.keys and not _can_any_key_be_sampled(config, name):
            warnings.append(
                f"The calibration of {name} gets no pairs, as no key's upstreams have its reference and another target"
            )
    return warnings


def _can_any_key_be_sampled(config: Config, name: str) -> bool:
    reference = config.models[name].reference_target
    others = {target.upstream for target in config.models[name].targets if target is not reference}
    return any(
        key.upstreams is None or (reference.upstream in key.upstreams and not others.isdisjoint(key.upstreams))
        for key in config.keys.values()
    )


def describe_reference_mismatch(config: Config, name: str) -> str | None:
    """Return the problem and its fix if the calibration of the alias `name` was fitted to another reference."""
    alias, calibration = config.models[name], config.get_calibration(name)
    if calibration is None or calibration.reference_target == (reference := alias.reference_target.get_label(name)):
        return None
    hint = "run `probity calibrate` again"
    if any(target.get_label(name) == calibration.reference_target for target in alias.targets):
        hint = f"set reference: true on the former, or {hint}"
    return f"was fitted to {calibration.reference_target!r}, but the reference is {reference!r}; {hint}"


def format_suggestion(name: str, known_names: Iterable[str], default: str) -> str:
    close_matches = get_close_matches(name, list(known_names), n=1)
    return f"did you mean {redact_if_secret(close_matches[0])}?" if close_matches else default


def _describe_unknown_upstream(config: Config, name: str) -> str:
    hint = format_suggestion(name, config.upstreams, "add it under upstreams")
    return f"unknown upstream {redact_if_secret(name)}; {hint}"


def _check_targets(config: Config) -> Problems:
    for name, alias in config.models.items():
        priorities = alias.priorities
        for index, target in enumerate(alias.targets):
            path = ("models", name, "targets", index)
            if target.upstream not in config.upstreams:
                yield (*path, "upstream"), _describe_unknown_upstream(config, target.upstream)
            if target.weight is not None and priorities.count(priorities[index]) == 1:
                hint = "set the same priority on the targets to load-balance, or remove weight"
                yield ((*path, "weight"), f"has no effect, as no other target has priority {priorities[index]}; {hint}")


def _check_calibration_settings(config: Config) -> Problems:
    for name, alias in config.models.items():
        reference_indexes = [index for index, target in enumerate(alias.targets) if target.reference]
        for index in reference_indexes[1:]:
            yield (
                ("models", name, "targets", index, "reference"),
                f"targets[{reference_indexes[0]}] is already the reference; an alias has only one, so remove the other",
            )
        if alias.require_calibration and not alias.calibration:
            yield (
                ("models", name, "require_calibration"),
                "would skip every target except the reference; add calibration, or remove require_calibration",
            )


def _check_auto_calibration(config: Config) -> Problems:
    for name, alias in config.models.items():
        if not alias.auto_calibration:
            continue
        if not config.journal:
            yield (
                ("models", name, "calibration"),
                "auto stores its samples and maps in the journal; add the top-level line `journal: {keep_days: 30}`",
            )
        for index, target in enumerate(alias.targets):
            if target.model is None and "*" in name:
                yield (
                    ("models", name, "targets", index),
                    "has no model, so callers choose it, and calibration: auto would fit one map to several models; "
                    "add model, or calibrate an alias that is not a pattern",
                )


def _check_journal_settings(config: Config) -> Problems:
    conflict = "cannot be false, as content: true stores the questions too; set content: false, or remove questions"
    journal = config.journal
    if journal and journal.content and not journal.questions and "questions" in journal.model_fields_set:
        yield ("journal", "questions"), conflict
    for name, alias in config.models.items():
        if not journal and (alias.journal.content or alias.journal.questions):
            yield ("models", name, "journal"), "has no effect, as the journal is off; add a top-level journal section"
        elif alias.journal.questions is False and config.get_journal_policy(name).content:
            yield ("models", name, "journal", "questions"), conflict


def _check_alias_references(config: Config) -> Problems:
    references: list[tuple[JsonPath, str | None]] = [(("default_model",), config.default_model)]
    for name, alias in config.models.items():
        references.append((("models", name, "escalate", "to"), alias.escalate.to if alias.escalate else None))
        references.append((("models", name, "shadow", "to"), alias.shadow.to if alias.shadow else None))
    for name, key in config.keys.items():
        models = enumerate(key.models or ())
        references += [
            (("keys", name, "models", index), model) for index, model in models if model not in config.models
        ]
    for path, model in references:
        if model is not None and config.find_alias_name(model) is None:
            hint = format_suggestion(model, config.models, "add it under models")
            yield path, f"unknown alias {redact_if_secret(model)}; {hint}"


def _check_alias_cycles(config: Config) -> Problems:
    alias_graph = {
        name: {str(config.find_alias_name(policy.to)) for policy in (alias.escalate, alias.shadow) if policy}
        for name, alias in config.models.items()
    }
    try:
        TopologicalSorter(alias_graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield (
            ("models", cycle[0]),
            f"escalate and shadow form a cycle ({' -> '.join(map(redact_if_secret, cycle))}); "
            "remove one escalate or shadow setting",
        )


def _check_escalation_usage_policies(config: Config) -> Problems:
    for name, alias in config.models.items():
        for reachable_name in config.get_escalation_chain(name) if alias.usage_policy == "strict" else ():
            if config.models[reachable_name].usage_policy != "strict":
                yield (
                    ("models", reachable_name),
                    f"must have usage_policy: strict too, since {redact_if_secret(name)} escalates to it",
                )


def _check_budget_prices(config: Config) -> Problems:
    """Report each unpriced target once, with the first key that has a budget and can reach it."""
    unchecked_targets = {name: dict(enumerate(alias.targets)) for name, alias in config.models.items()}
    for key_name, key in config.keys.items():
        if not key.has_budget:
            continue
        allowed_aliases = (
            unchecked_targets if key.models is None else [config.find_alias_name(name) or name for name in key.models]
        )
        reachable_aliases = dict.fromkeys(
            reachable_name for alias in allowed_aliases for reachable_name in config.get_escalation_chain(alias)
        )
        for name in [name for name in reachable_aliases if name in unchecked_targets]:
            for index, target in unchecked_targets.pop(name).items():
                if _can_have_price(config, name, target):
                    continue
                if key.upstreams is not None and target.upstream not in key.upstreams:
                    unchecked_targets.setdefault(name, {})[index] = target
                else:
                    safe_name = redact_if_secret(key_name)
                    hint = f"add usd_per_million_input_tokens (0 if it is free), or restrict keys.{safe_name}.models"
                    yield (
                        ("models", name, "targets", index),
                        f"has no price, but key {safe_name} has a budget; {hint}",
                    )


def _can_have_price(config: Config, alias: str, target: TargetConfig) -> bool:
    """If callers name the model, its price is checked for each request, by `Pipeline.resolve_alias`."""
    if target.upstream not in config.upstreams:
        return True  # `_check_targets` reports it
    if not (find_price := load_price_list(config.upstreams[target.upstream], target)):
        return False
    return (target.model is None and "*" in alias) or find_price(target.model or alias) is not None


def _check_caller_keys(config: Config) -> Problems:
    server = config.server
    if not config.keys and not is_loopback(server.host):
        hint = "add a key under keys (PROBITY_API_KEY, with no config file), or listen on 127.0.0.1"
        yield (
            ("server", "host"),
            f"with no keys, {redact_if_secret(server.host)} would accept unauthenticated, billable requests; {hint}",
        )
    key_names_by_digest: dict[bytes, str] = {}
    for name, key in config.keys.items():
        for other_name in {key_names_by_digest.setdefault(digest, name) for digest in key.digests} - {name}:
            yield ("keys", name, "key"), f"duplicates the key of {redact_if_secret(other_name)}; keys must be unique"


def _check_key_upstreams(config: Config) -> Problems:
    for name, key in config.keys.items():
        # YAML gives null for a list whose items were all removed, which must not allow every upstream.
        if key.upstreams is None and "upstreams" in key.model_fields_set:
            yield ("keys", name, "upstreams"), "has no value; write [] to allow no upstream, or remove it to allow all"
        for index, upstream in enumerate(key.upstreams or ()):
            if upstream not in config.upstreams:
                yield ("keys", name, "upstreams", index), _describe_unknown_upstream(config, upstream)


def _check_shared_provider_keys(config: Config) -> Problems:
    upstream_by_key: dict[tuple[str, str], str] = {}
    for name, upstream in config.upstreams.items():
        for other_name in {
            upstream_by_key.setdefault((upstream.provider, secret), name) for secret in upstream.api_key
        }:
            if config.upstreams[other_name].requests_per_minute != upstream.requests_per_minute:
                yield (
                    ("upstreams", name),
                    f"shares a key with {redact_if_secret(other_name)}; set the same requests_per_minute on both",
                )

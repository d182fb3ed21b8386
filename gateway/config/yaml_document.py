"""Parses YAML into plain values, and records the line number of each.

Scalars stay strings until the schema converts them, so a model named 1.10 or an alias named `no` is preserved.
Variables are substituted after parsing, so a secret is never parsed as YAML.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

import yaml

from ...decision.errors import JsonPath
from .placeholders import SecretPlaceholders
from .redaction import REDACTED, redact_if_secret

_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)\}")
_BARE_VARIABLE = re.compile(r"\$[A-Za-z_]\w*|\$\(\w+\)|%\w+%")
_QUOTED_TOKEN = re.compile(r"(?<= )'(?!<)[^' ]{4,}'")  # such as an undefined anchor's name
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS", re.IGNORECASE)
_MAX_DEPTH = 16
_MIN_SECRET_LENGTH = 6


class YamlDocument:
    def __init__(
        self,
        text: bytes,
        environment: Mapping[str, str] | None,
        sections: Container[str] | None = None,
        placeholders: SecretPlaceholders | None = None,
    ) -> None:
        """Parse `text` into `value`, and collect errors in `problems`.

        If `environment` is None, variables are not substituted and empty values are allowed. If `sections` is set,
        other top-level keys are ignored. If `placeholders` is set, it supplies the unset variables of secret settings.
        """
        self.problems: list[tuple[JsonPath, str]] = []
        self._line_numbers: dict[JsonPath, int] = {}
        self._environment, self._placeholders = environment, placeholders
        self._secrets: set[str] = set()
        self.value: Any = None
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            if sections is not None and isinstance(root, yaml.MappingNode):
                root.value = [(key, value) for key, value in root.value if str(key.value) in sections]
            self.value = self._read_node(root, ()) if root else {}
        except yaml.MarkedYAMLError as error:
            # Not str(error), which quotes the line, which could contain a key.
            self._line_numbers[()] = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = ' (inside { }, write "${NAME}" in quotes)' if "'{'" in str(error.problem) else ""
            problem = _QUOTED_TOKEN.sub(REDACTED, str(error.problem))
            self.problems.append(((), f"is not valid YAML: {problem}{hint}"))
        except yaml.YAMLError:
            self.problems.append(((), "is not UTF-8 text; save it as UTF-8"))

    def find_line_number(self, path: JsonPath) -> int | None:
        """Return the line number of `path`, or of its nearest ancestor that has one."""
        while path and path not in self._line_numbers:
            path = path[:-1]
        return self._line_numbers.get(path)

    def redact_secrets(self, message: str) -> str:
        """Redact substituted secrets, which `redact_if_secret` misses if they have the form of a name."""
        for secret in self._secrets:
            message = message.replace(secret, REDACTED)
        return message

    def _read_node(self, node: yaml.Node, path: JsonPath) -> Any:
        if len(path) > _MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nesting depth exceeds {_MAX_DEPTH}", problem_mark=node.start_mark)
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self._line_numbers |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._read_node(item, (*path, index)) for index, item in enumerate(node.value)]
        if self._environment is None:
            return None if node.tag.endswith(":null") else node.value
        if _BARE_VARIABLE.fullmatch(node.value):
            # As a caller's key, the literal text would be a secret that anyone can guess.
            self.problems.append((path, "is a variable reference without braces; write ${NAME}"))
        if not node.tag.endswith(":null"):
            return _VARIABLE.sub(lambda match: self._expand_variable(match, path), node.value)
        if not node.value and path:
            hint = "add a space after the colon" if ":" in str(path[-1]) else "set a value, or remove the line"
            self.problems.append((path, f"has no value; {hint}"))
        return None

    def _read_mapping(self, node: yaml.MappingNode, path: JsonPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            first_line, self._line_numbers[*path, name] = self._line_numbers.get((*path, name)), key.start_mark.line + 1
            if name in explicit:
                self.problems.append(((*path, name), f"is also set on line {first_line}; remove one"))
            parsed_value = self._read_node(value, (*path, name))
            bases = parsed_value if isinstance(parsed_value, list) else [parsed_value]
            if key.tag.endswith(":merge") and all(isinstance(base, dict) for base in bases):
                for base in bases:
                    merged = base | merged
            else:
                explicit[name] = parsed_value
        return merged | explicit

    def _expand_variable(self, match: re.Match[str], path: JsonPath) -> str:
        if (name := match[1]) is None:
            return "${"
        assert self._environment is not None
        value = self._environment.get(name, "").strip()
        if not value:
            if self._placeholders and (placeholder := self._placeholders.build_value(match, path)):
                return placeholder
            state = "empty" if name in self._environment else "not set"
            state += ", and this setting is not a secret" if self._placeholders else ""
            self.problems.append(
                (path, f"the variable {redact_if_secret(name)} is {state}; export it, or use a literal value")
            )
        elif len(value) >= _MIN_SECRET_LENGTH and _SECRET_VARIABLE.search(name):
            self._secrets.add(value)
        return value

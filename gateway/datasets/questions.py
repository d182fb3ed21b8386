"""The `--questions` file: the `questions` field of a request in any dialect, as YAML or JSON."""

from pathlib import Path
from typing import Any

from ...decision.errors import DecisionError, format_json_path
from ...decision.jsontext import dump_json, parse_document
from ...dialects.registry import DIALECTS
from ..config.yaml_document import YamlDocument
from .dataset import InputError
from .requests import read_request

_KEYED_DIALECTS = ("typesafe", "gemini", "ai-sdk", "openrouter")
"""The dialects whose `questions` is an object, in the order in which they are tried."""


class QuestionFile:
    """Builds a request body from a row's content. `template_request` has the questions and placeholder content."""

    def __init__(self, path: Path, dialect: str | None) -> None:
        """Detect the dialect if `dialect` is None. Raises InputError."""
        value = _load_document(path)
        if isinstance(value, dict) and isinstance(inner := value.get("questions"), dict | list) and "type" not in inner:
            value = inner  # the file is a complete request, or has a top-level `questions` key
        self.questions_json = dump_json(value)
        error_messages = []
        for dialect_name in [dialect] if dialect else ["openai"] if isinstance(value, list) else _KEYED_DIALECTS:
            self.dialect = DIALECTS[dialect_name]
            self._body_prefix = b'{"questions":%b,"%b":' % (self.questions_json, self.dialect.content_field.encode())
            try:
                self.template_request = read_request(self.build_body("-"), dialect_name)
            except DecisionError as error:
                error_messages.append(error.message)
            else:
                if not (unknown_field := self.template_request.native_field):
                    return
                error_messages.append(f"{unknown_field}: is not a field of a question; check its spelling")
        raise InputError(f"{path}: {error_messages[0]}")

    def build_body(self, content: str | dict[str, str]) -> bytes:
        return b"%b%b}" % (self._body_prefix, dump_json(self.dialect.wrap_content(content)))


def _load_document(path: Path) -> Any:
    text = path.read_bytes()
    try:
        return parse_document(text).value
    except DecisionError as error:
        if path.suffix.lower() == ".json":
            raise InputError(f"{path}: {error.message.replace('The body', 'The file')}") from None
    document = YamlDocument(text, None)
    for json_path, message in document.problems:
        location = format_json_path(json_path) if json_path else "the file"
        raise InputError(f"{path}:{document.find_line_number(json_path) or 1}: {location}: {message}")
    return document.value

"""Validates a body against its wire schema, and reports one error with its JSON path."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from ..decision.errors import DecisionError, JsonPath, build_validation_error, format_json_path

_OPENAI = "the OpenAI dialect (POST /v1/decisions)"
_GEMINI = "the Gemini dialect (POST /v1beta/decisions)"
_TYPESAFE = "the TypeSafe dialect (POST /v1/systemone)"
_OPENROUTER = "the OpenRouter dialect (POST /api/alpha/decisions)"
_PERPLEXITY = "the Perplexity dialect (POST /perplexity/v1/decisions; for its SDK, append /perplexity to the base URL)"

# Maps (parent field, field) to the dialects that define it. Such a field on another route indicates a wrong URL.
_DIALECTS_BY_FIELD: dict[tuple[str | None, str], str] = {
    (None, "input"): f"{_OPENAI} or {_GEMINI}",
    (None, "stateParts"): "the AI SDK's dialect (POST /v4/ai/decision-model)",
    (None, "states"): "the TypeSafe batch route (POST /v1/systemone/batch)",
    (None, "state"): f"{_TYPESAFE} or {_OPENROUTER} or {_PERPLEXITY}",
    (None, "assets"): f"{_TYPESAFE} or {_OPENROUTER}",
    **{(None, name): _OPENAI for name in ("safety_identifier", "prompt_cache_key", "prompt_cache_options")},
    **{(None, name): _OPENROUTER for name in ("provider", "session_id", "user", "trace")},
    **{("questions", name): _OPENAI for name in ("choices", "levels", "name")},
    ("questions", "criteria"): f"a yes/no, choice or score question of {_TYPESAFE} or {_GEMINI}",
    **{("criteria", name): _TYPESAFE for name in ("true", "false")},
    **{("criteria", name): _GEMINI for name in ("true_description", "false_description")},
}
_MAX_UNKNOWN_FIELDS = 1000
_TYPE_NAMES = {"dict": "an object", "list": "an array", "string": "a string", "bool": "a boolean"}


class SchemaValidator:
    """Validates bodies. Schemas stop at a collection's first invalid item, so errors cost no more than valid input."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema

    @cached_property
    def _check(self) -> Any:
        return TypeAdapter(self._schema).validator.validate_python

    def __call__(self, body: Any) -> str | None:
        """Return the path of the first field that no dialect defines, or None. Raises DecisionError."""
        try:
            self._check(body, strict=True, extra="forbid")
        except ValidationError as error:
            if error.error_count() > _MAX_UNKNOWN_FIELDS:
                raise build_validation_error((), f"has more than {_MAX_UNKNOWN_FIELDS} unknown fields") from None
            unknown_paths = [
                _get_error_path(body, detail)
                for detail in _get_error_details(error)
                if detail["type"] == "extra_forbidden"
            ]
        else:
            return None
        for path in unknown_paths:
            if dialect_names := _DIALECTS_BY_FIELD.get((_get_parent_field(path), str(path[-1]))):
                raise build_validation_error(
                    path, f"this field belongs to {dialect_names}, not to this route", "extra_forbidden"
                )
        try:
            self._check(body, strict=True, extra="ignore")
        except ValidationError as error:
            raise _convert_errors(body, _get_error_details(error)) from None
        return format_json_path(unknown_paths[0])


def _get_error_details(error: ValidationError) -> list[ErrorDetails]:
    return error.errors(include_url=False, include_input=False)


def _get_parent_field(path: JsonPath) -> str | None:
    if len(path) == 1:
        return None
    if path[0] == "questions" and len(path) == 3:
        return "questions"
    return str(path[-2])


def _convert_errors(body: Any, errors: list[ErrorDetails]) -> DecisionError:
    """Convert the error with the deepest path. Every union branch reports one, and that branch is the intended one."""
    located_errors = [(_get_error_path(body, error), error) for error in errors]
    path, error = max(located_errors, key=lambda pair: (len(pair[0]), not pair[1]["type"].endswith("_type")))
    context, error_type = error.get("ctx", {}), error["type"]
    if error_type.endswith("_type"):
        kinds = (detail["type"].removesuffix("_type") for other_path, detail in located_errors if other_path == path)
        expected = dict.fromkeys(_TYPE_NAMES.get(kind, f"of type {kind}") for kind in kinds)
        return build_validation_error(path, f"must be {' or '.join(expected)}", error_type)
    match error_type:
        case "missing":
            return build_validation_error(path, "is required", error_type)
        case "union_tag_invalid":
            return build_validation_error((*path, "type"), f"must be one of {context['expected_tags']}", error_type)
        case "union_tag_not_found":
            return build_validation_error(path, "must be an object with a type", error_type)
        case "too_short":
            causes = (error_type,) if context["actual_length"] else (error_type, "empty")
            return build_validation_error(path, f"must have at least {context['min_length']} item(s)", *causes)
        case "too_long":
            return build_validation_error(path, f"must have at most {context['max_length']} items", error_type)
    return build_validation_error(path, error["msg"].removeprefix("Input ").removeprefix("String "), error_type)


def _get_error_path(body: Any, error: ErrorDetails) -> JsonPath:
    """Return the location of `error` in `body`, without the labels that pydantic adds for union branches."""
    path: list[str | int] = []
    node, is_tag_skipped = body, False
    for position, step in enumerate(error["loc"], 1):
        is_last = position == len(error["loc"])
        if (
            isinstance(node, Mapping)
            and not is_tag_skipped
            and not is_last
            and step in (node.get("type"), node.get("role"))
        ):
            is_tag_skipped = True
        elif _has_child(node, step):
            path.append(step)
            node, is_tag_skipped = node[step], False
        elif is_last and error["type"] == "missing":
            path.append(step)
    return tuple(path)


def _has_child(node: Any, step: str | int) -> bool:
    if isinstance(node, list):
        return isinstance(step, int) and step < len(node)
    return isinstance(node, Mapping) and step in node

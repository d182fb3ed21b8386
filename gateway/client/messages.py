"""The values that a client accepts and returns."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jiter

from ...decision.errors import DecisionError

DialectName = Literal["openai", "gemini", "typesafe", "openrouter", "ai-sdk", "perplexity"]


class Call(NamedTuple):
    """An item for `decide_many`: a request with the `request_id` and `user` arguments of `decide`."""

    request: Mapping[str, Any]
    request_id: str | None = None
    user: str | None = None


class Reply(dict[str, Any]):
    """A reply in the request's dialect. Its attributes are not part of the dict."""

    request_id: str
    """The id to pass to `send_feedback`."""
    target: str
    """The target that answered, as `upstream/model`."""
    cost: float | None
    """In USD, including failed attempts. None if no call was made, or no price is known."""


def serialize_argument(value: object, name: str) -> bytes:
    """Return `value` as JSON, which the caller's later mutations cannot affect. Raises DecisionError."""
    try:
        return jiter.to_json(value, allow_inf_nan=False, fallback=_convert_mapping)
    except UnicodeEncodeError:
        problem = "a string has an unpaired surrogate"
    except (TypeError, ValueError, RecursionError) as error:
        problem = str(error)
    raise DecisionError("invalid_request", f"The {name} cannot be serialized as JSON: {problem}.")


def _convert_mapping(value: object) -> dict[object, object]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it has a value of type {type(value).__name__}")
    return dict(value)


def copy_with_request_id(error: DecisionError, request_id: str) -> DecisionError:
    """Return a copy, because requests can share one `error`."""
    error = copy.copy(error)
    error.request_id = request_id
    return error

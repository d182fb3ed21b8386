"""The interface that each upstream dialect implements."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ..decision.answers import Refusal
from ..decision.capabilities import Capabilities
from ..decision.content import RawContent
from ..decision.errors import VerificationError
from ..decision.request import Question, Request
from ..decision.usage import Usage
from ..decision.verifier import UnverifiedAnswer


class TranslatedRequest(Struct, frozen=True, gc=False):
    body: Mapping[str, Any]
    sent_questions: Sequence[Question]
    """The questions as sent upstream, in the request's order. The reply is verified against these."""
    is_passthrough: bool
    """True if the reply will have the caller's dialect and question names, and so needs no translation."""
    headers: tuple[tuple[str, str], ...] = ()


class Adapter(Struct, frozen=True, kw_only=True):
    dialect: str
    write: Callable[[Request, str, Capabilities], TranslatedRequest]
    """Takes the request, the model name and the target's capabilities. `RawContent` is replaced by "" first."""
    content_field: str
    write_raw: Callable[[RawContent, Capabilities], Any]
    """Returns the value of `content_field` for raw content from another dialect."""
    read_answers: Callable[[dict[str, Any], Sequence[Question]], Sequence[UnverifiedAnswer | Refusal]]
    """Takes the parsed reply and the sent questions. Raises VerificationError."""
    read_usage: Callable[[dict[str, Any], str], Usage]
    """Takes the parsed reply and the provider name. Raises VerificationError."""
    wrap_body: Callable[[Mapping[str, Any]], Any] = dict
    """Transforms the body, for a host that requires an envelope or an extra field."""
    select_url: Callable[[str, Request], str] | None = None
    """Takes the target's URL and the request, for a host whose routes accept different requests."""
    unsupported_capabilities: tuple[str, ...] = ()
    """Capabilities that the dialect cannot express, and that the config therefore cannot enable."""
    forwarded_headers: tuple[str, ...] = ()
    """The lowercase names of the caller's headers that are forwarded to this upstream."""


def get_usage_section(parent: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the object `parent[name]`, or {} if it is absent or null. Raises VerificationError for another type."""
    value = parent.get(name)
    if value is None:
        return {}
    if type(value) is not dict:
        raise VerificationError("usage", f"{name} is not an object")
    return value

"""Detects, in a 200 reply, that the model read only part of the input."""

from typing import Any

from ..decision.capabilities import Capabilities
from ..decision.usage import Usage


def is_context_window_full(usage: Usage, capabilities: Capabilities) -> bool:
    """Check whether `input_tokens` reached the context window, which indicates truncation without a flag."""
    window_tokens = capabilities.truncates_at_tokens
    return window_tokens is not None and (usage.input_tokens or 0) >= window_tokens


def has_truncation_flag(reply: dict[str, Any]) -> bool:
    """Check for a true `*truncated` field in the reply, an answer, or a section such as `x_decision_toolkit`.

    Maps keyed by question or option names are not searched, since the caller can choose any name.
    """
    answers = reply.get("answers")
    objects = [reply, *(section for name, section in reply.items() if name != "answers")]
    objects += answers.values() if type(answers) is dict else answers if type(answers) is list else ()
    return any(
        flag and name.endswith("truncated")
        for fields in objects
        if type(fields) is dict
        for name, flag in fields.items()
    )

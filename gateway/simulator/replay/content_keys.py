"""The key by which a request's content is found in an export, whichever dialects the two are in."""

import hashlib
from contextlib import suppress

from ....decision.content import Content
from ....decision.jsontext import dump_json, parse_for_display
from ..answers import extract_text


def normalize_content(content: Content) -> str:
    """Return `content` as text. JSON has one form, since a host that accepts only text receives it as a string."""
    text = extract_text(content)
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return dump_json(parse_for_display(text.encode())).decode()
    return text


def compute_content_key(content: Content) -> bytes:
    return hashlib.blake2b(normalize_content(content).encode(), digest_size=16).digest()

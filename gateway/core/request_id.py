"""The format of a request id, which a caller may set with `x-request-id`."""

import re

from .randomness import RANDOM

REQUEST_ID_PATTERN = re.compile(rb"[!-~]{1,256}")


def resolve_request_id(header_value: bytes | None) -> str:
    """Return the caller's id if `header_value` is a valid one, or else a new random id."""
    if header_value and REQUEST_ID_PATTERN.fullmatch(header_value):
        return header_value.decode()
    return generate_request_id()


def generate_request_id() -> str:
    return f"req_{RANDOM.getrandbits(96):024x}"

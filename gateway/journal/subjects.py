"""The subjects of an erasure, which are end users and request ids, and the digests that stand for them."""

import hashlib
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

from ...decision.request import Request
from ..core.request_id import REQUEST_ID_PATTERN

MAX_SUBJECT_COUNT = 1000

_PROVIDER_OPTIONS = (("gateway", "user"), ("openai", "safetyIdentifier"))


class ErasureSubjects(NamedTuple):
    """Exactly one of the fields is empty."""

    user_digests: Collection[bytes]
    request_ids: Collection[str]


class ErasureResult(Struct, frozen=True):
    entry_count: int
    label_count: int


def compute_user_digest(user_id: str | bytes) -> bytes:
    """Return the same digest for an id from a header, body, query or command line. It is empty for a blank id.

    Bytes are UTF-8, or else Latin-1, in which browsers, Node and `requests` encode a header. HTTP drops the white
    space around a header's value, so it is ignored everywhere.
    """
    text = unicodedata.normalize("NFC", (_decode_id(user_id) if isinstance(user_id, bytes) else user_id).strip())
    return hashlib.sha256(b"user:" + text.encode(errors="surrogatepass")).digest() if text else b""


def _decode_id(encoded_id: bytes) -> str:
    try:
        return encoded_id.decode()
    except UnicodeDecodeError:
        return encoded_id.decode("latin-1")


def compute_request_id_digest(request_id: str) -> bytes:
    return hashlib.sha256(b"request:" + request_id.encode()).digest()


def find_user_digest(header_value: str | bytes | None, request: Request) -> bytes:
    """Return the digest of the end user that the header names, or else the body. It is empty if neither names one."""
    body = request.original
    user_ids = [header_value, body.get("user"), body.get("safety_identifier")]
    if request.dialect == "ai-sdk" and (options := body.get("providerOptions")):
        user_ids += [options.get(provider, {}).get(name) for provider, name in _PROVIDER_OPTIONS]
    for user_id in user_ids:
        if user_id and isinstance(user_id, str | bytes) and (digest := compute_user_digest(user_id)):
            return digest
    return b""


def apply_salt(salt: bytes, digest: bytes) -> bytes:
    """Return the form of `digest` that the journal stores."""
    return hashlib.sha256(salt + digest).digest()[:16]


def parse_subjects(user_ids: Sequence[bytes], request_ids: Sequence[bytes]) -> ErasureSubjects:
    """Raises ValueError, whose message quotes no id."""
    if bool(user_ids) == bool(request_ids):
        raise ValueError("Give either a user or a request id, but not both.")
    if len(user_ids) + len(request_ids) > MAX_SUBJECT_COUNT:
        raise ValueError(f"Give at most {MAX_SUBJECT_COUNT:,} ids.")
    if not all(user_digests := set(map(compute_user_digest, user_ids))):
        raise ValueError("A user id must not be empty.")
    if not all(map(REQUEST_ID_PATTERN.fullmatch, request_ids)):
        raise ValueError("A request id has 1 to 256 printable ASCII characters, and no space.")
    return ErasureSubjects(user_digests, {request_id.decode() for request_id in request_ids})

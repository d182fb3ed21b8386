"""Computes the SHA-256 digest that identifies a request in the reply cache and the failure memory."""

import hashlib

from ...decision.content import RawContent
from ...decision.jsontext import dump_json, dump_segments
from ...decision.media import Blob
from ...decision.request import Request
from ..core.interface import Context
from ..routing.table import Alias
from ..runtime.worker_thread import run_in_worker_thread_if


async def compute_request_digest(context: Context, alias: Alias, request: Request) -> bytes:
    """Hash `request`, salted with the caller's key and the config, so the digest cannot confirm guessed content."""
    salt = context.caller.key_digest + alias.fingerprint
    if (upstreams := context.caller.allowed_upstreams) is not None:  # they determine which target answers
        salt += dump_json(sorted(upstreams))
    return await run_in_worker_thread_if(context.requires_worker_thread, compute_salted_digest, salt, request)


def compute_salted_digest(salt: bytes, request: Request) -> bytes:
    digest = hashlib.sha256(salt + dump_json((request.dialect, request.headers)))
    if isinstance(request.content, RawContent):
        # `request.original` is then a template without the content, so its hash is shared between requests.
        digest.update(request.derived_cache.get_or_compute(_hash_original_body, request))
        digest.update(request.content.to_compact_json())
    else:
        digest.update(_hash_original_body(request))
    return digest.digest()


def _hash_original_body(request: Request) -> bytes:
    digest = hashlib.sha256()
    referenced_sources = {media.source for media in request.media}
    for segment in dump_segments(request.original):
        if isinstance(segment, bytes):
            digest.update(segment)
        elif isinstance(segment, Blob) and segment in referenced_sources:
            for chunk in segment.iter_base64_chunks():
                digest.update(chunk)
    return digest.digest()

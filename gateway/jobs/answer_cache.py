"""A persistent cache in `state_dir` of the results that `compare` and `calibrate` were billed for.

Each alias configuration has one append-only JSONL file, with one line for each request, keyed by the request's digest.
The files contain no request content. Their names and lines are a stored format.
"""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct, field, structs

from ...decision.errors import VerificationError
from ...decision.request import Request
from ...decision.usage import Usage
from ...decision.verifier import ResultData, verify_again
from ..analysis.alias_result import AliasResult
from ..core.interface import Attempt
from ..pipeline.pipeline import Pipeline
from ..routing.table import Alias
from ..stores.state_directory import ensure_private_file

_FORMAT_VERSION = 1


_TokenCounts = Sequence[tuple[str, int, int]]
"""The target label, input tokens and output tokens of each billed attempt."""


class _CacheEntry(Struct, frozen=True):
    version: int
    request_digest: bytes = field(name="request")
    timestamp: int = field(name="time")
    alias_result: msgspec.Raw = field(name="answered")
    token_counts: _TokenCounts = field(name="tokens", default=())
    """Set only if the cost came from the targets' prices, so that it is recomputed when those change."""


class AnswerCache:
    def __init__(self, pipeline: Pipeline, alias: Alias, stack: ExitStack, *, ignore_cache: bool) -> None:
        """Open the file of `alias`. With `ignore_cache`, lookups miss, and new entries supersede existing ones."""
        chain = pipeline.table.list_escalation_chain(alias)
        routes = [route for member in chain for route in member.routes]
        self._tolerances = frozenset(route.tolerance for route in routes)
        self._routes = {route.label: route for route in routes}
        self._entries: dict[bytes, _CacheEntry] = {}
        self._file: BinaryIO | None = None
        self.hit_count, self.oldest_hit_time = 0, time.time()
        if state_directory := pipeline.config.state_dir:
            try:
                self._open_file(state_directory / f"answers-{_hash_settings(chain)}.jsonl", stack, ignore_cache)
            except OSError as error:
                _log_write_failure(error)

    def get(self, digest: bytes, request: Request) -> AliasResult | None:
        """Return the cached result, or None if it is missing, corrupt or fails verification against `request`."""
        if entry := self._entries.get(digest):
            with suppress(msgspec.DecodeError, VerificationError):
                alias_result = msgspec.json.decode(entry.alias_result, type=AliasResult)
                usage = Usage(provider="", basis="")
                result = ResultData(
                    model="", answers=tuple(alias_result.answers), usage=usage, tolerances=self._tolerances
                )
                verify_again(request.questions, result)
                self.hit_count += 1
                self.oldest_hit_time = min(self.oldest_hit_time, entry.timestamp)
                if entry.token_counts:
                    return structs.replace(alias_result, cost=self._compute_cost(entry.token_counts))
                return alias_result
        return None

    def put(self, digest: bytes, alias_result: AliasResult, trail: Sequence[Attempt]) -> None:
        token_counts = [
            (attempt.target, attempt.input_tokens, attempt.output_tokens) for attempt in trail if attempt.input_tokens
        ]
        entry = _CacheEntry(
            version=_FORMAT_VERSION,
            request_digest=digest,
            timestamp=int(time.time()),
            alias_result=msgspec.Raw(msgspec.json.encode(alias_result)),
            token_counts=token_counts if self._compute_cost(token_counts) == alias_result.cost else (),
        )
        try:
            if self._file:
                self._file.write(msgspec.json.encode(entry) + b"\n")
        except OSError as error:
            self._file = None
            _log_write_failure(error)

    def _compute_cost(self, token_counts: _TokenCounts) -> float | None:
        costs = (self._routes[label].compute_cost(*counts) for label, *counts in token_counts if label in self._routes)
        known_costs = [cost for cost in costs if cost is not None]
        return sum(known_costs) if known_costs else None

    def _open_file(self, path: Path, stack: ExitStack, ignore_cache: bool) -> None:
        with ensure_private_file(path).open("rb") as file:
            line = b"\n"
            for line in file:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    if (
                        not ignore_cache
                        and (entry := msgspec.json.decode(line, type=_CacheEntry)).version == _FORMAT_VERSION
                    ):
                        self._entries[entry.request_digest] = entry
        self._file = stack.enter_context(path.open("ab", buffering=0))
        if not line.endswith(b"\n"):  # an earlier process was killed during a write
            self._file.write(b"\n")


def _log_write_failure(error: OSError) -> None:
    logging.getLogger("probity").warning(
        "Answers are not being saved, as state_dir cannot be written: %s", error.strerror
    )


def _hash_settings(chain: list[Alias]) -> str:
    """Hash every setting that can affect an answer, which excludes alias names, API keys and prices.

    The hash is part of the file name, so changing these values or their encoding orphans existing files. A new
    setting is therefore included only where it has an effect.
    """
    settings = [
        (
            [
                (route.target.upstream, route.url, route.model, route.upstream.allow_truncation)
                for route in alias.routes
            ],
            alias.config.confidence,
            alias.config.escalate and alias.config.escalate.below,
            calibration := _encode_calibration(alias),
            *(["require_calibration"] if calibration and alias.config.require_calibration else []),
        )
        for alias in chain
    ]
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:16]


def _encode_calibration(alias: Alias) -> msgspec.Raw | None:
    """Return None if `alias` has no calibration, or only its reference target, whose answers are never changed."""
    index = alias.calibration_index
    return index.calibration.encode_for_hashing() if index and alias.routes != [alias.reference_route] else None

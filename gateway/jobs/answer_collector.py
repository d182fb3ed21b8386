"""Collects each row's results from several aliases, for `compare` and `calibrate`."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import takewhile
from typing import NamedTuple

from msgspec import structs

from ...decision.derived_cache import DerivedCache
from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.verifier import Verified
from ..analysis.alias_result import AliasResult
from ..core.interface import Decision
from ..datasets.dataset import Dataset, DatasetRow
from ..pipeline.request_digest import compute_salted_digest
from ..routing.table import Alias
from .answer_cache import AnswerCache
from .saved_run import SavedRun
from .session import JobSession, process_concurrently


class LabelledRow(NamedTuple):
    row: DatasetRow
    request: Request
    labels: list[int | None]


def iter_labelled_rows(
    dataset: Dataset, on_invalid_line: Callable[[int, str], object] = lambda *_: None
) -> Iterator[LabelledRow]:
    """Yield each valid row, and call `on_invalid_line(line_number, message)` for the others.

    Raises InputError for an unknown label.
    """
    for row in dataset.iter_rows():
        try:
            request = dataset.build_request(row)
        except DecisionError as error:
            on_invalid_line(row.line_number, error.message)
        else:
            yield LabelledRow(row, request, dataset.parse_labels(row, request))


class AnswerCollector:
    def __init__(
        self, session: JobSession, answer_sources: Sequence[Alias | SavedRun], stack: ExitStack, *, ignore_cache: bool
    ) -> None:
        self._session, self._answer_sources = session, answer_sources
        self.caches = {
            source: AnswerCache(session.pipeline, source, stack, ignore_cache=ignore_cache)
            for source in answer_sources
            if isinstance(source, Alias)
        }

    async def collect(
        self,
        rows: Iterator[LabelledRow],
        on_row: Callable[[LabelledRow, Sequence[AliasResult]], object],
        concurrency: int,
        *,
        requires_all_aliases: bool = False,
    ) -> None:
        """Call `on_row` with each row and one result for each answer source, in order of completion.

        After a fatal error, that alias receives no more calls. With `requires_all_aliases`, no more rows are started.
        """

        async def process_row(row: LabelledRow) -> None:
            cache_key = _compute_cache_key(row.request)
            fetches = (self._fetch_result(source, row, cache_key) for source in self._answer_sources)
            on_row(row, await asyncio.gather(*fetches))

        pending_rows = takewhile(lambda _: not (requires_all_aliases and self._session.fatal_error), rows)
        await process_concurrently(pending_rows, process_row, concurrency)

    async def _fetch_result(self, source: Alias | SavedRun, row: LabelledRow, cache_key: bytes) -> AliasResult:
        if isinstance(source, SavedRun):
            return source.read_result(row.row, row.request)
        if alias_result := self.caches[source].get(cache_key, row.request):
            return alias_result
        # A hit in the alias's reply cache would understate the latency.
        decision = await self._session.decide(source, row.request, skip_cache=True)
        alias_result = _build_result(decision)
        if not alias_result.error:
            self.caches[source].put(cache_key, alias_result, decision.trail)
        return alias_result


def _compute_cache_key(request: Request) -> bytes:
    """Hash `request` without its `model` field, which does not affect the answer because the alias overrides it."""
    original = {name: value for name, value in request.original.items() if name != "model"}
    return compute_salted_digest(b"", structs.replace(request, original=original, derived_cache=DerivedCache()))[:16]


def _build_result(decision: Decision) -> AliasResult:
    result, trail = decision.outcome, decision.trail
    if not isinstance(result, Verified):
        return AliasResult(error=result.code, cost=decision.cost)
    if result.escalation and result.escalation.error:
        return AliasResult(error=result.escalation.error, cost=decision.cost)
    return AliasResult(
        answers=result.answers,
        models=result.models,
        is_fallback=any(
            attempt.outcome == "ok" and (attempt.follows_other_target or not attempt.is_first_choice)
            for attempt in trail
        ),
        cost=decision.cost,
        seconds=round(max(attempt.started + attempt.seconds for attempt in trail) - trail[0].started, 6),
    )

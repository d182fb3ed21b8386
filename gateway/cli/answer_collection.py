"""Collects the answers of several aliases for `compare` and `calibrate`, and reports progress, cache hits and cost."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from ..analysis.alias_result import AliasResult
from ..analysis.formatting import format_dollars
from ..datasets.dataset import Dataset
from ..jobs.answer_collector import AnswerCollector, LabelledRow
from ..jobs.saved_run import SavedRun
from ..jobs.session import JobSession
from ..routing.table import Alias
from .event_loop import run_job
from .input_file import report_hidden_rows
from .terminal import create_progress_bar, escape_control_characters

T = TypeVar("T")


def run_until_complete(job: Coroutine[Any, Any, T]) -> T:
    return run_job(job, "Interrupted. The answers so far are saved.")


async def collect_answers(
    session: JobSession,
    dataset: Dataset,
    rows: Iterator[LabelledRow],
    answer_sources: Sequence[Alias | SavedRun],
    on_row: Callable[[LabelledRow, Sequence[AliasResult]], object],
    *,
    concurrency: int,
    ignore_cache: bool,
    requires_all: bool = False,
) -> None:
    """Call `on_row` with each of `rows` and the results of `answer_sources`. `ignore_cache` forces new calls."""

    def handle_row(row: LabelledRow, alias_results: Sequence[AliasResult]) -> None:
        on_row(row, alias_results)
        progress_bar.update()

    with ExitStack() as stack, create_progress_bar(dataset) as progress_bar:
        collector = AnswerCollector(session, answer_sources, stack, ignore_cache=ignore_cache)
        await collector.collect(rows, handle_row, concurrency, requires_all_aliases=requires_all)
    if hit_count := sum(cache.hit_count for cache in collector.caches.values()):
        oldest_time = datetime.fromtimestamp(min(cache.oldest_hit_time for cache in collector.caches.values()), UTC)
        click.echo(
            f"Used {hit_count:,} saved replies, the oldest from {oldest_time:%Y-%m-%d %H:%M} UTC."
            " --fresh ignores them.",
            err=True,
        )
    report_hidden_rows(dataset)
    if session.total_cost is not None:
        click.echo(f"This run cost {format_dollars(session.total_cost)}.", err=True)
    if session.fatal_error:
        click.echo(escape_control_characters(f"Stopped calling: {session.fatal_error.message}"), err=True)

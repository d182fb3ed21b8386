"""The main loop of `probity run`: sends each row of a dataset through the pipeline, and writes the output rows."""

import asyncio
from collections import Counter
from collections.abc import Callable
from itertools import islice, takewhile

from ...decision.errors import DecisionError
from ...decision.verifier import Verified
from ..datasets.dataset import Dataset, DatasetRow
from .ordered_writer import OrderedWriter
from .resume import is_retryable_row
from .session import JobSession, process_concurrently

_MAX_BUFFERED_ROWS = 2048
"""Reading pauses while more finished rows than this wait for a slow row that precedes them."""


async def run_rows(
    session: JobSession,
    dataset: Dataset,
    writer: OrderedWriter,
    *,
    model: str | None = None,
    concurrency: int,
    row_limit: int | None = None,
    on_row_done: Callable[[], object] = lambda: None,
    may_block: bool = False,
) -> Counter[str]:
    """Return the number of rows that each model answered. No row starts after `session.fatal_error` is set.

    Only the first `row_limit` rows of `dataset` are read. A row that the cost limit refuses is left unfinished.
    """
    output_format = writer.output_format
    row_counts_by_model = Counter[str]()
    row_finished = asyncio.Event()

    async def decide_row(row: DatasetRow) -> bytes | None:
        try:
            request = dataset.build_request(row)
            alias = session.pipeline.table.find_alias(model or request.model)
        except DecisionError as error:
            return output_format.encode_error(row, error)
        decision = await session.decide(alias, request)
        if decision.error_code == "budget_exceeded":
            return None
        if isinstance(result := decision.outcome, Verified):
            for model_name in set(result.answered_by) or (result.model,):
                row_counts_by_model[model_name] += 1
        return output_format.encode_decision(row, alias, request, decision)

    async def process_row(row: DatasetRow) -> None:
        previous_text = writer.sink.read_previous_row(row.line_number)
        if previous_text and not is_retryable_row(output_format, previous_text):
            writer.buffered_rows[row.line_number] = previous_text
        is_finished = row.line_number in writer.buffered_rows
        writer.register_row(row.line_number)
        if not is_finished and (text := await decide_row(row)) is not None:
            writer.complete_row(row.line_number, text)
        on_row_done()
        row_finished.set()
        await writer.sink.drain()
        while writer.pending_count > _MAX_BUFFERED_ROWS + concurrency and not session.fatal_error:
            row_finished.clear()
            await row_finished.wait()

    resumed_line_number = writer.last_line_number
    remaining_rows = (row for row in islice(dataset.iter_rows(), row_limit) if row.line_number > resumed_line_number)
    rows = takewhile(lambda _: not session.fatal_error, remaining_rows)
    await process_concurrently(rows, process_row, concurrency, may_block=may_block)
    await writer.sink.drain()
    return row_counts_by_model

"""Stores a caller's feedback: labels for its past decisions, by request id."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ...decision.errors import DecisionError, build_validation_error
from ...dialects.validation import SchemaValidator
from ..core.caller import Caller
from ..journal.label_items import LabelFailure, LabelItem, LabelResult
from ..journal.thread_calls import call_in_thread
from ..runtime.worker_thread import PerLoopLimiter

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase
    from ..journal.writer import JournalWriter

MAX_ITEM_COUNT = 1000

_RETRY_DELAYS_SECONDS = (0.1, 0.1, 0.1, 0.2, 0.5, 1.0)
"""A worker writes its entries every 0.25 s, or later under load, so an item that fails may only be early."""
_WRITER_LIMITER = PerLoopLimiter(1)  # the journal has one write lock


class Feedback(TypedDict):
    """The true answers to the questions of a past decision."""

    request_id: Annotated[str, Field(description="The decision's x-request-id")]
    labels: Annotated[
        dict[str, Any],
        Field(min_length=1, description="By question name: a boolean, an option, a level, or null to remove the label"),
    ]
    index: NotRequired[Annotated[int | None, Field(ge=0, description="The state of a batch, from 0")]]
    alias: NotRequired[Annotated[str | None, Field(description="Selects one of the aliases that share the id")]]
    key: NotRequired[
        Annotated[str | None, Field(description="For an admin: selects one of the keys that share the id")]
    ]


class FeedbackError(TypedDict):
    code: str
    status: int
    message: str


class FeedbackResult(TypedDict):
    """With status 200, all of the item's labels are on disk. With an error, none was stored."""

    request_id: str | None
    status: int
    error: NotRequired[FeedbackError]


class FeedbackResults(TypedDict):
    results: list[FeedbackResult]


_validate_feedback = SchemaValidator(Feedback)


async def submit_feedback(
    journal: "JournalWriter | None", caller: Caller, body: object
) -> FeedbackResult | FeedbackResults:
    """Store `body`, which is one `Feedback` or a list. Raises DecisionError, except for a list item's failure."""
    if not journal:
        message = "This gateway keeps no journal, so it cannot store labels. Add a journal section to its config."
        raise DecisionError("journal_disabled", message, final=True)
    values = body if isinstance(body, list) else [body]
    if len(values) > MAX_ITEM_COUNT:
        raise build_validation_error((), f"must have at most {MAX_ITEM_COUNT} items, and has {len(values)}")
    parsed_items = list(map(_parse_item, values))
    items = [item for item in parsed_items if isinstance(item, LabelItem)]
    results = iter(await _store_with_retries(journal, items, None if caller.is_admin else caller.name))
    errors = [_build_error(next(results)) if isinstance(item, LabelItem) else item for item in parsed_items]
    if isinstance(body, list):
        return FeedbackResults(results=list(map(_build_result, values, errors)))
    if error := errors[0]:
        raise error
    return _build_result(body, None)


def _parse_item(value: Any) -> LabelItem | DecisionError:
    try:
        for name in value if isinstance(value, dict) else ():
            if name not in Feedback.__annotations__:
                raise build_validation_error(
                    (str(name),), f"is not one of the fields {', '.join(Feedback.__annotations__)}"
                )
        _validate_feedback(value)
    except DecisionError as error:
        return error.detach_traceback()
    return LabelItem(value["request_id"], value["labels"], value.get("index"), value.get("alias"), value.get("key"))


async def _store_with_retries(
    journal: "JournalWriter", items: Sequence[LabelItem], key: str | None
) -> list[LabelResult]:
    """Store `items`, and retry the failed ones until an entry that was queued in any worker has had time to appear."""
    queue_position = journal.get_queue_position()
    results = await _store_items(journal, items, key)
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        failed_decisions = {
            (item.request_id, item.batch_index)
            for item, result in zip(items, results, strict=True)
            if isinstance(result, LabelFailure)
        }
        if not failed_decisions:
            return results
        # A decision's stored items are repeated too, so that the last one still takes precedence.
        indexes = [index for index, item in enumerate(items) if (item.request_id, item.batch_index) in failed_decisions]
        await asyncio.sleep(delay_seconds)
        is_written = journal.has_written(queue_position)
        for index, result in zip(
            indexes, await _store_items(journal, [items[index] for index in indexes], key), strict=True
        ):
            if not isinstance(result, LabelFailure) or isinstance(results[index], LabelFailure):
                results[index] = result
    if not is_written and any(isinstance(result, LabelFailure) for result in results):
        message = (
            "The journal has not yet written its newest entries, so a label cannot be matched to its decision now."
        )
        raise DecisionError("journal_unavailable", message, retry_after=5)
    return results


async def _store_items(journal: "JournalWriter", items: Sequence[LabelItem], key: str | None) -> list[LabelResult]:
    def store(database: "JournalDatabase") -> list[LabelResult]:
        from ..journal.label_store import store_labels  # it imports SQLAlchemy, which only a journal needs

        return store_labels(database, items, "feedback", key)

    return await call_in_thread(journal, store, _WRITER_LIMITER, "The journal cannot store labels now.")


def _build_error(result: LabelResult) -> DecisionError | None:
    if not isinstance(result, LabelFailure):
        return None
    is_missing = result.problem in ("unknown_id", "unknown_index")
    return DecisionError("not_found" if is_missing else "invalid_request", result.message)


def _build_result(value: object, error: DecisionError | None) -> FeedbackResult:
    request_id = value.get("request_id") if isinstance(value, dict) else None
    result = FeedbackResult(request_id=request_id if isinstance(request_id, str) else None, status=200)
    if error:
        result["status"] = error.status
        result["error"] = FeedbackError(code=error.code, status=error.status, message=error.message)
    return result

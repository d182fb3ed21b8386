"""The handlers of `GET /console/review` and `POST /console/review/{action}`. Their parameters are in the query."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from ...decision.answers import get_top_index
from ...decision.description import QuestionDescription
from ...decision.errors import DecisionError
from ..config.schema import Config
from ..core.caller import Caller
from ..journal.review_queue import ReviewQueue
from ..journal.review_sampling import ReviewScope
from ..journal.thread_calls import call_in_thread
from ..runtime.worker_thread import PerLoopLimiter
from .journal_reader import read_journal
from .requests import get_key_restriction
from .review import ReviewPage, build_review_page, list_content_aliases, parse_group_id

if TYPE_CHECKING:
    from ..journal.writer import JournalWriter

_DEFAULT_PRECISION = "0.98"
_MIN_PRECISION, _MAX_PRECISION = 0.5, 0.9999
_MAX_INDEX_DIGITS = 9
_ACTION_LIMITER = PerLoopLimiter(2)  # apart from the readers', so that a slow page delays no reviewer


class ReviewItem(Struct, kw_only=True):
    """It has nothing that reveals the model's answer or why it was chosen: no id, time or source."""

    token: str
    content: str
    """As JSON text."""
    has_media: bool
    question: QuestionDescription


class NextResponse(Struct):
    item: ReviewItem | None


class ModelAnswer(Struct, kw_only=True):
    request_id: str
    model: str
    answer_index: int
    probability: float


class LabelResponse(Struct):
    model_answer: ModelAnswer


class EmptyResponse(Struct):
    pass


async def read_review_page(
    journal: "JournalWriter", config: Config, caller: Caller, parameters: Mapping[str, str]
) -> ReviewPage:
    precision, alias = _parse_precision(parameters.get("precision", _DEFAULT_PRECISION)), parameters.get("alias")
    return await read_journal(
        journal, partial(build_review_page, config=config, caller=caller, alias=alias or None, precision=precision)
    )


async def run_review_action(
    journal: "JournalWriter", config: Config, caller: Caller, action: str, parameters: Mapping[str, str]
) -> Struct:
    """Raises DecisionError."""
    queue = ReviewQueue(journal.database, get_key_restriction(caller))
    token = parameters.get("token", "").replace("\0", "")  # PostgreSQL rejects NUL in text
    actions: dict[str, Callable[[], Struct | None]] = {
        "next": lambda: _lease_item(queue, _parse_scope(config, parameters)),
        "label": lambda: _label_item(queue, token, parameters.get("answer", "")),
        "skip": lambda: queue.skip(token),
        "undo": lambda: queue.remove_label(token),
        "release": lambda: queue.release(token),
    }
    if action not in actions:
        raise DecisionError("not_found", f"The action must be one of {', '.join(actions)}.")
    message = "The journal cannot be written now."
    return await call_in_thread(journal, lambda _: actions[action](), _ACTION_LIMITER, message) or EmptyResponse()


def _lease_item(queue: ReviewQueue, scope: ReviewScope) -> NextResponse:
    if not (decision := queue.lease_next(scope)):
        return NextResponse(None)
    item = ReviewItem(
        token=decision.lease.token,
        content=decision.content,
        has_media=bytes(decision.questions.original) == b"null",
        question=decision.questions.descriptions[decision.lease.question_index],
    )
    return NextResponse(item)


def _label_item(queue: ReviewQueue, token: str, answer_text: str) -> LabelResponse:
    if not answer_text.isdecimal() or len(answer_text) > _MAX_INDEX_DIGITS:
        raise DecisionError("invalid_request", "answer must be the index of an option.")
    decision = queue.store_label(token, int(answer_text))
    top_index = get_top_index(decision.answer)
    model_answer = ModelAnswer(
        request_id=decision.lease.entry.request_id,
        model=decision.model,
        answer_index=top_index,
        probability=decision.answer.probabilities[top_index],
    )
    return LabelResponse(model_answer)


def _parse_scope(config: Config, parameters: Mapping[str, str]) -> ReviewScope:
    alias, group_id = parameters.get("alias", ""), parameters.get("question")
    if alias not in list_content_aliases(config):
        raise DecisionError("invalid_request", "alias must name an alias that has journal: {content: true}.")
    return ReviewScope(alias, parse_group_id(group_id) if group_id else None)


def _parse_precision(text: str) -> float:
    try:
        if _MIN_PRECISION <= (precision := float(text)) <= _MAX_PRECISION:
            return precision
    except ValueError:
        pass
    raise DecisionError("invalid_request", f"precision must be a number from {_MIN_PRECISION} to {_MAX_PRECISION}.")

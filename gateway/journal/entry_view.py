"""The public JSON form of a journal entry, used by `GET /v1/journal/{id}`, `journal show` and `journal export`.

msgspec encodes a Struct's positional fields before its keyword-only fields, including inherited ones. The classes below
rely on that to put an entry's identifying fields before its outcome.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType, field, structs

from ...decision.answers import ChoiceAnswer, ScoreAnswer
from ...decision.description import QuestionDescription, get_top_answer
from ...decision.labels import format_label
from .entry import (
    JournalEntry,
    LabelSource,
    QuestionSet,
    StoredOutcome,
    decode_answer,
    format_timestamp,
    get_result,
    list_answer_models,
)


class AnswerView(Struct, kw_only=True, omit_defaults=True):
    name: str | None
    answer: Any
    """The top option, the selected options, a box's edges, or a placeholder such as "(refused)"."""
    probability: float | None = None
    score: float | None = None
    confidence: float | None = None
    probabilities: Sequence[float] | None = None
    uncalibrated_probability: float | None = None
    model: str
    label: str | bool | None = None
    """The true answer, in the form of `answer`. Only a live answer has the three label fields."""
    label_source: LabelSource | None = None
    label_time: str | None = None


class AttemptView(Struct):
    """`StoredAttempt` as a JSON object instead of an array."""

    target: str
    outcome: str
    start_ms: float
    duration_ms: float = field(name="ms")
    cost_usd: float | None
    detail: str | None
    is_estimate: bool
    model: str | None


class OutcomeView(Struct, kw_only=True):
    result: str
    escalated: Sequence[int]
    answers: list[AnswerView]
    error: dict[str, Any] | None
    attempts: list[AttemptView]
    model: str | None
    cost_usd: float | None
    cache: str | None
    truncated: bool


class ShadowView(OutcomeView):
    alias: str


class _LiveOutcomeView(OutcomeView, kw_only=True):
    shadows: list[ShadowView]


class EntryView(_LiveOutcomeView):
    id: str
    batch_index: int | None = field(name="state")
    time: str
    key: str
    alias: str
    dialect: str
    content_hash: str
    content: Raw | UnsetType
    questions: Sequence[QuestionDescription]


def render_entry(entry: JournalEntry) -> EntryView:
    shadows = [
        ShadowView(alias=outcome.shadow or "", **structs.asdict(_render_outcome(entry.questions, outcome, cost_usd)))
        for cost_usd, outcome in entry.shadows
    ]
    view = EntryView(
        id=entry.request_id,
        batch_index=entry.batch_index,
        time=entry.iso_time,
        key=entry.key,
        alias=entry.alias,
        dialect=entry.questions.dialect,
        content_hash=entry.content_hash.hex(),
        content=Raw(entry.content) if entry.content else UNSET,
        questions=entry.questions.descriptions,
        shadows=shadows,
        **structs.asdict(_render_outcome(entry.questions, entry.outcome, entry.cost_usd)),
    )
    for label in entry.labels:
        answer = view.answers[label.question_index]
        answer.label = format_label(view.questions[label.question_index], label.option_index)
        answer.label_source, answer.label_time = label.source, format_timestamp(label.timestamp)
    return view


def render_answers(questions: QuestionSet, outcome: StoredOutcome) -> list[AnswerView]:
    views = []
    for index, (question, model) in enumerate(zip(questions.descriptions, list_answer_models(outcome), strict=False)):
        answer = decode_answer(outcome.answers[index])
        top_answer, probability = get_top_answer(question, answer)
        uncalibrated = outcome.uncalibrated.get(index)
        views.append(
            AnswerView(
                name=question.name,
                answer=top_answer,
                probability=probability,
                score=answer.score if isinstance(answer, ScoreAnswer) else None,
                confidence=getattr(answer, "confidence", None),
                probabilities=answer.probabilities if isinstance(answer, ChoiceAnswer | ScoreAnswer) else None,
                uncalibrated_probability=get_top_answer(question, decode_answer(uncalibrated))[1]
                if uncalibrated
                else None,
                model=model,
            )
        )
    return views


def _render_outcome(questions: QuestionSet, outcome: StoredOutcome, cost_usd: float | None) -> OutcomeView:
    return OutcomeView(
        result=get_result(outcome),
        escalated=outcome.escalated,
        answers=render_answers(questions, outcome),
        error=outcome.error,
        attempts=[AttemptView(**structs.asdict(attempt)) for attempt in outcome.trail],
        model=outcome.model,
        cost_usd=cost_usd,
        cache=outcome.cache or None,
        truncated=outcome.truncated,
    )

"""Builds `usage.probity`, which records the source of the numbers in a reply that the gateway serialized."""

from collections.abc import Sequence
from typing import Any, NotRequired

from typing_extensions import TypedDict

from ..decision.answers import Answer, ChoiceAnswer, Distribution, ScoreAnswer, YesNoAnswer
from ..decision.request import Choice, Question, Request
from ..decision.verifier import Verified


class ModalityTokens(TypedDict):
    modality: str
    tokens: int


class EscalationNote(TypedDict):
    questions: list[str | int]
    model: NotRequired[str]
    error: NotRequired[str]


class CalibrationNote(TypedDict):
    """The provider's original values for a calibrated answer."""

    question: str | int
    probability: NotRequired[float]
    probabilities: NotRequired[Sequence[float]]
    choice: NotRequired[str | bool]
    """Present only if calibration changed the chosen option."""
    score: NotRequired[float]
    confidence: NotRequired[float]


class Provenance(TypedDict):
    provider: str
    input_tokens_basis: str
    input_tokens_by_modality: NotRequired[list[ModalityTokens]]
    provider_cost: NotRequired[float]
    unreported: NotRequired[list[str]]
    escalation: NotRequired[EscalationNote]
    calibration: NotRequired[list[CalibrationNote]]


def build_provenance(request: Request, result: Verified) -> Provenance:
    usage = result.usage
    note: Provenance = {"provider": usage.provider, "input_tokens_basis": usage.basis}
    if usage.by_modality:
        note["input_tokens_by_modality"] = [
            {"modality": modality, "tokens": tokens} for modality, tokens in usage.by_modality
        ]
    if usage.cost is not None:
        note["provider_cost"] = usage.cost
    if usage.unreported:
        note["unreported"] = list(usage.unreported)
    if escalation := result.escalation:
        questions = list(map(_get_question_references(request).__getitem__, escalation.positions))
        note["escalation"] = omit_none_values(questions=questions, model=escalation.model, error=escalation.error)
    if result.calibrated:
        references = _get_question_references(request)
        note["calibration"] = [
            _build_calibration_note(
                references[record.position],
                request.questions[record.position],
                record.provider_answer,
                result.answers[record.position],
            )
            for record in result.calibrated
        ]
    return note


def _get_question_references(request: Request) -> Sequence[Any]:
    """Return the question names, or the indexes if any name is missing or repeated."""
    names = [question.name for question in request.questions]
    return names if None not in names and len(set(names)) == len(names) else range(len(names))


def _build_calibration_note(
    reference: str | int, question: Question, provider_answer: Distribution, answer: Answer
) -> CalibrationNote:
    note: CalibrationNote = {"question": reference}
    if type(provider_answer) is YesNoAnswer:
        note["probability"] = provider_answer.probability
    else:
        note["probabilities"] = provider_answer.probabilities
        if type(provider_answer) is ScoreAnswer:
            note["score"] = provider_answer.score
        elif type(question) is Choice and type(answer) is ChoiceAnswer and answer.chosen != provider_answer.chosen:
            note["choice"] = list(question.options)[provider_answer.chosen]
    if provider_answer.confidence is not None:
        note["confidence"] = provider_answer.confidence
    return note


def omit_none_values(**fields: object) -> Any:
    """Return the `fields` that are not None. An unknown count is omitted: null breaks SDKs, and 0 would be false."""
    return {name: value for name, value in fields.items() if value is not None}

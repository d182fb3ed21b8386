"""Gemini's Decisions API."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ..provenance import ModalityTokens, Provenance
from .common import Alternatives, ByType, Either, ModelName, Named, OneOrMore
from .keyed import KeyedAnswer

NonEmpty = Annotated[str, Field(min_length=1)]


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class MediaBlock(TypedDict):
    """Other fields, such as `processing` and `sample_rate`, are forwarded only to Gemini."""

    type: Literal["image", "audio", "video", "document"]
    mime_type: NotRequired[str | None]
    data: NotRequired[str | None]
    uri: NotRequired[str | None]
    resolution: NotRequired[str | None]


Block = ByType[TextBlock | MediaBlock]


class _Question(TypedDict):
    instructions: Either[str | TextBlock | OneOrMore[TextBlock]]


class OutcomeDescriptions(TypedDict, total=False):
    true_description: str | None
    false_description: str | None


class Noul(_Question):
    type: Literal["noul"]
    criteria: NotRequired[OutcomeDescriptions | None]


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    criteria: Annotated[dict[str, str | None], Field(fail_fast=True, min_length=2, max_length=255)]


class ScoreQuestion(_Question):
    type: Literal["score"]
    criteria: Alternatives[NonEmpty]


class GeminiRequest(TypedDict):
    model: NotRequired[ModelName]
    input: Either[NonEmpty | OneOrMore[Block] | Block]
    questions: Named[ByType[Noul | ChoiceQuestion | ScoreQuestion]]


class GeminiUsage(TypedDict, total=False):
    total_input_tokens: int
    total_output_tokens: int
    total_cached_tokens: int
    total_tokens: int
    input_tokens_by_modality: list[ModalityTokens]
    probity: Provenance


class PromptFeedback(TypedDict):
    block_reason: str


class GeminiReply(TypedDict, total=False):
    answers: dict[str, KeyedAnswer]
    prompt_feedback: PromptFeedback
    usage: GeminiUsage


class GeminiErrorDetail(TypedDict):
    code: str | int
    message: str
    status: str
    details: list[dict[str, Any]]


class GeminiError(TypedDict):
    error: GeminiErrorDetail

"""OpenRouter's Decisions API: TypeSafe's body, with routing fields and media items."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ..provenance import Provenance
from .common import ByType, JsonObject, ModelName, Named
from .keyed import KeyedAnswer
from .typesafe import MAX_ASSETS, BoxQuestion, ChoiceQuestion, Content, Noul, Outcomes, ScoreQuestion

ExtractionType = Literal[
    "extract_text",
    "extract_number",
    "extract_date",
    "extract_time",
    "extract_datetime",
    "extract_duration",
    "extract_estimate",
    "extract_forecast",
    "multi_extract_text",
    "multi_extract_number",
    "multi_extract_date",
]


class PredicateQuestion(TypedDict):
    type: Literal["predicate"]
    instructions: NotRequired[Content | None]
    criteria: NotRequired[Outcomes | None]


class MultiChoiceQuestion(TypedDict):
    type: Literal["multi_choice"]
    instructions: NotRequired[Content | None]
    criteria: Annotated[Named[Content | None], Field(max_length=255)]


class ExtractionQuestion(TypedDict):
    """The settings in `criteria` depend on the type and the model, so OpenRouter validates them."""

    type: ExtractionType
    instructions: NotRequired[str | None]
    criteria: NotRequired[JsonObject | None]


class ExtractedValue(TypedDict):
    """The answer to an extraction question. Any other fields that OpenRouter sent are preserved."""

    type: ExtractionType
    value: Any


class ImageAsset(TypedDict):
    """The formats webp and pdf are only for extraction questions."""

    type: NotRequired[Literal["image", "document"]]
    format: Literal["png", "jpg", "jpeg", "webp", "pdf"]
    data_base64: str


class OpenRouterRequest(TypedDict):
    model: NotRequired[ModelName]
    state: NotRequired[Content]
    questions: Named[
        ByType[
            Noul
            | ChoiceQuestion
            | ScoreQuestion
            | BoxQuestion
            | PredicateQuestion
            | MultiChoiceQuestion
            | ExtractionQuestion
        ]
    ]
    reference_date: NotRequired[str]
    assets: NotRequired[Annotated[dict[str, ImageAsset], Field(fail_fast=True, max_length=MAX_ASSETS)]]
    provider: NotRequired[JsonObject | None]
    session_id: NotRequired[Annotated[str, Field(max_length=256)] | None]
    user: NotRequired[str | None]
    trace: NotRequired[JsonObject | None]


class OpenRouterUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    input_tokens_details: NotRequired[dict[str, int]]
    cost: NotRequired[float]
    probity: NotRequired[Provenance]


class OpenRouterReply(TypedDict):
    model: str
    answers: Mapping[str, KeyedAnswer | ExtractedValue]
    usage: OpenRouterUsage


class OpenRouterErrorDetail(TypedDict):
    code: int
    message: str
    metadata: dict[str, str]


class OpenRouterError(TypedDict):
    error: OpenRouterErrorDetail

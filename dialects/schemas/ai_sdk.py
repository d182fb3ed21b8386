"""The AI SDK's gateway protocol, version 4, as implemented by `@ai-sdk/gateway`."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ..provenance import Provenance
from .common import ByType, JsonObject, Many, ModelName, Named, OneOrMore
from .typesafe import ChoiceQuestion, Content, Outcomes

ProviderOptions = Annotated[dict[str, JsonObject], Field(fail_fast=True)] | None


class _Part(TypedDict):
    providerOptions: NotRequired[ProviderOptions]


class StateText(_Part):
    type: Literal["text"]
    text: str


class StateJson(_Part):
    type: Literal["json"]
    value: Any


class FileData(TypedDict):
    type: Literal["data"]
    data: str


class StateFile(_Part):
    type: Literal["file"]
    mediaType: str
    data: FileData
    filename: NotRequired[str | None]


class BooleanQuestion(TypedDict):
    type: Literal["boolean"]
    instructions: NotRequired[Content | None]
    criteria: NotRequired[Outcomes | None]


class LevelsQuestion(TypedDict):
    type: Literal["score"]
    instructions: NotRequired[Content | None]
    criteria: Annotated[OneOrMore[Content | None], Field(max_length=255)]


class AiSdkRequest(TypedDict):
    model: NotRequired[ModelName]
    """Only for requests in files. The SDK sends the model name in a header."""
    stateParts: Many[ByType[StateText | StateJson | StateFile]]
    questions: Named[ByType[BooleanQuestion | ChoiceQuestion | LevelsQuestion]]
    providerOptions: NotRequired[ProviderOptions]
    maxOutputTokens: NotRequired[int | None]
    reasoning: NotRequired[str | None]


class OpenAIOptions(TypedDict, total=False):
    safetyIdentifier: str | None
    promptCacheKey: str | None


class PerplexityOptions(TypedDict, total=False):
    mode: Literal["web_grounding"] | None
    maxStaleness: Annotated[int, Field(ge=0)] | None


class TypeSafeOptions(TypedDict, total=False):
    longContext: bool | None


class ForwardedOptions(TypedDict, total=False):
    openai: OpenAIOptions
    perplexity: PerplexityOptions
    typesafe: TypeSafeOptions


class ForwardedOptionsHolder(TypedDict):
    """The part of a request's `providerOptions` that is sent upstream."""

    providerOptions: ForwardedOptions


class AiSdkAnswer(TypedDict):
    type: Literal["boolean", "choice", "score", "refusal"]
    probability: NotRequired[float]
    choice: NotRequired[str]
    score: NotRequired[float]
    probabilities: NotRequired[dict[str, float]]


class Rounding(TypedDict):
    probabilityDecimals: int
    scoreDecimals: int


class Unsupported(TypedDict):
    type: Literal["unsupported"]
    feature: str


class AiSdkProvenance(Provenance):
    confidence: dict[str, float]


class AiSdkReply(TypedDict):
    model: str
    answers: dict[str, AiSdkAnswer]
    rounding: NotRequired[Rounding]
    usage: dict[Literal["inputTokens", "outputTokens"], int]
    warnings: list[Unsupported]
    providerMetadata: dict[Literal["probity"], AiSdkProvenance]


class AiSdkErrorDetail(TypedDict):
    message: str
    type: str
    code: str


class AiSdkError(TypedDict):
    error: AiSdkErrorDetail

"""OpenAI's Decisions API."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Discriminator, Field, Tag
from typing_extensions import TypedDict

from ..provenance import Provenance
from .common import Alternatives, ByType, Either, JsonObject, Many, ModelName, OneOrMore


class CacheBreakpoint(TypedDict):
    mode: Literal["explicit"]


class InputText(TypedDict):
    type: Literal["input_text"]
    text: str
    prompt_cache_breakpoint: NotRequired[CacheBreakpoint | None]


class InputImage(TypedDict):
    type: Literal["input_image"]
    image_url: str
    detail: NotRequired[Literal["low", "high", "auto", "original"] | None]
    prompt_cache_breakpoint: NotRequired[CacheBreakpoint | None]


class InputJson(TypedDict):
    type: Literal["input_json"]
    data: Either[JsonObject | Many[JsonObject]]


class OutputText(TypedDict):
    type: Literal["output_text"]
    text: str


class RefusalText(TypedDict):
    type: Literal["refusal"]
    refusal: str


UserContent = Either[str | Many[ByType[InputText | InputImage | InputJson]]]


class UserMessage(TypedDict):
    type: NotRequired[Literal["message"]]
    role: Literal["user"]
    content: UserContent


class SystemMessage(TypedDict):
    type: NotRequired[Literal["message"]]
    role: Literal["system", "developer"]
    content: Either[str | Many[InputText]]


class AssistantMessage(TypedDict):
    type: NotRequired[Literal["message"]]
    role: Literal["assistant"]
    content: Either[str | Many[ByType[OutputText | RefusalText]]]
    phase: NotRequired[Literal["commentary", "final_answer"] | None]


class _ToolItem(TypedDict):
    call_id: str
    id: NotRequired[str | None]
    status: NotRequired[Literal["in_progress", "completed", "incomplete"] | None]


class FunctionCall(_ToolItem):
    type: Literal["function_call"]
    name: str
    arguments: str
    namespace: NotRequired[str | None]


class CustomToolCall(_ToolItem):
    type: Literal["custom_tool_call"]
    name: str
    input: str
    namespace: NotRequired[str | None]


class ToolOutput(_ToolItem):
    type: Literal["function_call_output", "custom_tool_call_output"]
    output: Either[str | Many[ByType[InputText | InputImage]]]


def _get_item_tag(item: Any) -> str | None:
    if not isinstance(item, dict):
        return None
    kind = item.get("type", "message")
    tag = item.get("role") if kind == "message" else kind
    if not isinstance(tag, str):
        return None
    return {"developer": "system", "custom_tool_call_output": "function_call_output"}.get(tag, tag)


Item = Annotated[
    Annotated[UserMessage, Tag("user")]
    | Annotated[SystemMessage, Tag("system")]
    | Annotated[AssistantMessage, Tag("assistant")]
    | Annotated[FunctionCall, Tag("function_call")]
    | Annotated[CustomToolCall, Tag("custom_tool_call")]
    | Annotated[ToolOutput, Tag("function_call_output")],
    Discriminator(
        _get_item_tag,
        custom_error_type="unknown_item",
        custom_error_message="must be a message with the role user, system, developer or assistant, "
        "a tool call, or a tool call's output",
    ),
]


class _Question(TypedDict):
    name: NotRequired[str | None]
    instructions: UserContent


class Predicate(_Question):
    type: Literal["predicate"]


class Option(TypedDict):
    value: Either[str | bool]
    description: NotRequired[str | None]


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: Alternatives[Option]


class Level(TypedDict):
    label: str
    description: NotRequired[str | None]


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: Alternatives[Level]


Question = ByType[Predicate | ChoiceQuestion | ScoreQuestion]


class CacheOptions(TypedDict, total=False):
    mode: Literal["implicit", "explicit"] | None
    ttl: Literal["30m"]


class OpenAIRequest(TypedDict):
    model: NotRequired[ModelName]
    input: Either[str | OneOrMore[Item]]
    questions: OneOrMore[Question]
    safety_identifier: NotRequired[Annotated[str, Field(max_length=128)] | None]
    prompt_cache_key: NotRequired[str | None]
    prompt_cache_options: NotRequired[CacheOptions | None]


class PredicateAnswer(TypedDict):
    type: Literal["predicate"]
    name: str | None
    probability: float


class OptionProbability(TypedDict):
    value: str | bool
    probability: float


class ChoiceAnswer(TypedDict):
    type: Literal["choice"]
    name: str | None
    choice: str | bool
    probabilities: list[OptionProbability]
    confidence: float | None


class LevelProbability(TypedDict):
    value: int
    label: Any
    probability: float


class ScoreAnswer(TypedDict):
    type: Literal["score"]
    name: str | None
    score: float
    probabilities: list[LevelProbability]
    confidence: float | None


class RefusalAnswer(TypedDict):
    type: Literal["refusal"]
    name: str | None


Answer = PredicateAnswer | ChoiceAnswer | ScoreAnswer | RefusalAnswer


class OpenAIUsage(TypedDict, total=False):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int
    probity: Provenance


class OpenAIReply(TypedDict):
    model: str
    answers: list[Answer]
    usage: OpenAIUsage


class OpenAIErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIError(TypedDict):
    error: OpenAIErrorDetail

"""TypeSafe's System One API."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ..provenance import Provenance
from .common import ByType, Either, JsonObject, ModelName, Named, OneOrMore
from .keyed import KeyedAnswer

MAX_ASSETS = 256
MAX_BATCH = 256

Content = Either[str | JsonObject | list[Any]]


class Outcomes(TypedDict, total=False):
    true: Content | None
    false: Content | None


class _Question(TypedDict):
    instructions: NotRequired[Content | None]


class Noul(_Question):
    type: Literal["noul"]
    criteria: NotRequired[Outcomes | None]


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    criteria: Annotated[Named[Content | None], Field(max_length=255)]


class ScoreQuestion(_Question):
    type: Literal["score"]
    criteria: Annotated[OneOrMore[Content], Field(max_length=255)]


class BoxQuestion(_Question):
    type: Literal["box"]


Questions = Named[ByType[Noul | ChoiceQuestion | ScoreQuestion | BoxQuestion]]


class Asset(TypedDict, total=False):
    type: Literal["image"] | None
    format: Literal["png", "jpg", "jpeg"] | None
    data_base64: str | None
    part: str | None


class _Request(TypedDict):
    model: NotRequired[ModelName]
    questions: Questions
    assets: NotRequired[Annotated[Named[Asset], Field(max_length=MAX_ASSETS)] | None]


class TypeSafeRequest(_Request):
    state: Content


class BatchRequest(_Request):
    states: Annotated[OneOrMore[Content], Field(max_length=MAX_BATCH)]


class TypeSafeUsage(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    probity: Provenance


class TypeSafeReply(TypedDict):
    model: str
    answers: dict[str, KeyedAnswer]
    usage: TypeSafeUsage


class StateErrorDetail(TypedDict):
    code: str
    status: int
    message: str


class StateError(TypedDict):
    error: StateErrorDetail


class BatchReply(TypedDict):
    model: str
    results: list[TypeSafeReply | StateError]
    total_usage: TypeSafeUsage


class Problem(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class TypeSafeErrorDetail(TypedDict):
    error_type: str
    message: str


class TypeSafeError(TypedDict):
    detail: TypeSafeErrorDetail | list[Problem]

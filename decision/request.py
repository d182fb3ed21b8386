"""The dialect-independent representation of a request and its questions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Struct, field, structs

from .content import Content, iter_media
from .derived_cache import DerivedCache
from .errors import truncate_text
from .media import Media

Option = str | bool
"""An option's type is significant: True and "true" are different options."""


class _QuestionBase(Struct, frozen=True, gc=False):
    name: str | None
    """As the caller sent it. It may be absent, empty or repeated, since questions are identified by index."""
    instructions: Content | None
    original: Mapping[str, Any]
    """The question in the caller's wire format, for upstreams of the same dialect."""


class YesNo(_QuestionBase, frozen=True):
    kind: ClassVar[str] = "yes/no"
    if_yes: Content | None = None
    if_no: Content | None = None


class Choice(_QuestionBase, frozen=True):
    kind: ClassVar[str] = "choice"
    options: Mapping[Any, Content | None]
    """Each `Option` with its description, in the caller's order."""


class Score(_QuestionBase, frozen=True):
    kind: ClassVar[str] = "score"
    levels: Sequence[Content]
    """The content that the model receives for each level."""
    labels: Sequence[object]
    """The label that identifies each level in a reply."""


class Box(_QuestionBase, frozen=True):
    kind: ClassVar[str] = "box"


class MultiChoice(_QuestionBase, frozen=True):
    """Selects any number of its options. Only OpenRouter's dialect has it."""

    kind: ClassVar[str] = "multi_choice"
    options: Mapping[str, Content | None]


class Extraction(_QuestionBase, frozen=True):
    """Reads a value from the content. Only OpenRouter's dialect has it, so it is sent as `original`."""

    kind: str
    """Its `type` on the wire, such as `extract_date`."""
    settings: dict[str, Any]
    """Its `criteria` on the wire, with ordinary floats."""
    media: Sequence[Media] = ()
    """The assets that `instructions` refers to."""


Question = YesNo | Choice | Score | Box | MultiChoice | Extraction


class Request(Struct, frozen=True, kw_only=True):
    dialect: str
    model: str | None
    content: Content
    questions: Sequence[Question]
    original: Mapping[str, Any]
    """The body in the caller's wire format, with an empty string replacing any `RawContent`. Never mutated."""
    text_bytes: int
    """The approximate size of the body, excluding media."""
    depth: int
    media: Sequence[Media] = ()
    """Every occurrence of media. An image that is referenced twice appears twice."""
    hints: frozenset[str] = frozenset()
    """Names of optional fields that only the caller's dialect has, and that a target's `ignore` may drop."""
    features: frozenset[str] = frozenset()
    """Constructs of the caller's dialect that some of that dialect's hosts lack."""
    native_field: str | None = None
    """The name of a field that no other dialect can express, and that `ignore` cannot drop."""
    native_type: str | None = None
    """The type of the first question that no other dialect can express."""
    has_nested_images: bool = False
    """True if an image is at a position where the caller's dialect requires support for asset references."""
    headers: tuple[tuple[str, str], ...] = ()
    """The caller's headers that are forwarded to some upstream."""
    is_question_subset: bool = False
    """True if `questions` is a subset of the questions in `original`."""
    derived_cache: DerivedCache = field(default_factory=DerivedCache)
    """Values computed from the questions. Requests that differ only in content share one cache, so a copy with
    different questions needs a new one.
    """

    def select_questions(self, positions: Sequence[int]) -> "Request":
        """Return a copy that has only the questions at `positions`."""
        questions = [self.questions[position] for position in positions]
        media = collect_media(self.content, questions) if self.media else ()
        native_type = self.native_type and find_native_type(questions)
        return structs.replace(
            self,
            questions=questions,
            media=media,
            native_type=native_type,
            is_question_subset=True,
            derived_cache=DerivedCache(),
        )

    def describe_question(self, position: int) -> str:
        name = self.questions[position].name
        return f"question {truncate_text(name)!r}" if name else f"question {position}"


def find_native_type(questions: Sequence[Question]) -> str | None:
    for question in questions:
        if type(question) is MultiChoice or type(question) is Extraction:
            return question.kind
    return None


def format_option(option: Option) -> str:
    return str(option).lower() if isinstance(option, bool) else option


def get_criteria(question: Question) -> tuple[Content | None, ...]:
    match question:
        case YesNo():
            return question.if_yes, question.if_no
        case Choice() | MultiChoice():
            return tuple(question.options.values())
        case Score():
            return tuple(question.levels)
        case Box():
            return ()
        case Extraction():
            return (question.settings,) if question.settings else ()


def collect_media(content: Content, questions: Sequence[Question]) -> list[Media]:
    """Return every occurrence of media in `content` and `questions`, in reading order."""
    media = list(iter_media(content))
    for question in questions:
        media += iter_media((question.instructions, get_criteria(question)))
        if type(question) is Extraction:
            media += question.media
    return media

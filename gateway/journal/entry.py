"""The stored format of a journal entry, and its construction from a `Decision`.

The JSON names and array positions here are persisted, so changing one requires a migration in `tables.py`. Answers are
stored by question index, and `entry_view.py` takes their names from the entry's question set.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, structs

from ...decision.answers import (
    Answer,
    BoxAnswer,
    ChoiceAnswer,
    ExtractionAnswer,
    MultiChoiceAnswer,
    Refusal,
    ScoreAnswer,
    YesNoAnswer,
)
from ...decision.description import QuestionDescription
from ...decision.errors import DecisionError
from ..core.interface import Attempt, Decision
from ..routing.candidates import NOT_ALLOWED

SUCCESS_RESULTS = ("ok", "fallback", "cached")
"""Every other result is an error code."""

SAMPLE_PREFIX = "(calibration) "
"""With a target's label, the `shadow` of a calibration sample. No alias has a space in its name."""

_MAX_MODEL_NAME_LENGTH = 200
_ANSWER_TYPES_BY_TAG: dict[str, Callable[..., Answer]] = {
    "y": YesNoAnswer,
    "c": ChoiceAnswer,
    "s": ScoreAnswer,
    "b": BoxAnswer,
    "m": MultiChoiceAnswer,
    "x": ExtractionAnswer,
}


class StoredAttempt(Struct, array_like=True, omit_defaults=True, gc=False):
    target: str
    outcome: str
    start_ms: float
    """Relative to the start of the first attempt."""
    duration_ms: float
    cost_usd: float | None = None
    detail: str | None = None
    """The violated verifier rule, the skip reason, or the names of the key pool's failed keys."""
    is_estimate: bool = False
    model: str | None = None
    """The model version that answered, if it differs from `StoredOutcome.model`."""


class StoredOutcome(Struct, omit_defaults=True, gc=False):
    """A decision's answers or error, and its attempts. Stored as JSON in the `outcome` column."""

    answers: Sequence[Sequence[Any]] = ()
    model: str | None = None
    models: Sequence[str] = ()
    """The model version of each answer. Empty unless an answer was escalated."""
    escalated: Sequence[int] = ()
    """The indexes of the answers that came from the escalation alias."""
    error: dict[str, Any] | None = None
    """The error's JSON body. `answers` is also set if the caller's dialect reports a refusal as an error."""
    trail: Sequence[StoredAttempt] = ()
    cache: str = ""
    truncated: bool = False
    shadow: str | None = None
    """The shadow alias, `SAMPLE_PREFIX` and a target, or None for the outcome that the caller received."""
    uncalibrated: Mapping[int, Sequence[Any]] = msgspec.field(default_factory=dict, name="given")
    """The provider's original answer for each calibrated answer, by question index."""
    requested_model: str | None = msgspec.field(default=None, name="requested")
    """The model name in the request, if the alias is a pattern."""
    wording_digests: str = msgspec.field(default="", name="wording")
    """`RequestRecord.wording_digests`. Storing them here lets requests that differ in wording share a set."""
    paired: "StoredOutcome | None" = None
    """In a calibration sample of an escalated request, the live target's own outcome, which escalation replaced."""

    @property
    def sampled_target(self) -> str | None:
        """The target's label, if this is a calibration sample."""
        shadow = self.shadow or ""
        return shadow.removeprefix(SAMPLE_PREFIX) if shadow.startswith(SAMPLE_PREFIX) else None


class QuestionSet(Struct, frozen=True):
    dialect: str
    descriptions: Sequence[QuestionDescription] = msgspec.field(name="described")
    original: msgspec.Raw
    """The questions in the caller's wire format, or JSON null if the request contained media or wording is omitted."""
    is_wording_omitted: bool = msgspec.field(default=False, name="omitted")

    def attach_digests(self, wording_digests: str) -> "QuestionSet":
        """Return the set as one entry asked it, so that its questions have the group keys of their omitted wording."""
        if not wording_digests:
            return self
        pairs = zip(self.descriptions, wording_digests.split(), strict=True)
        descriptions = [structs.replace(question, wording_digest=digest) for question, digest in pairs]
        return structs.replace(self, descriptions=descriptions)


class EntryKey(NamedTuple):
    """Identifies an entry, including its shadow rows."""

    timestamp: int
    request_id: str
    batch_index: int | None
    key: str


LabelSource = Literal["feedback", "import", "uncertainty", "audit"]
"""How a decision came to be labelled. Review chooses one for its `uncertainty`, or at random for an `audit`."""


class Label(NamedTuple):
    """The true answer to one question of an entry."""

    question_index: int
    option_index: int
    """The index of an option or a level. For a yes/no question, 0 is no and 1 is yes."""
    source: LabelSource
    timestamp: int
    """When it was stored, as Unix time in microseconds."""


class EntryHeader(NamedTuple):
    """The columns of an entry that a listing needs, in addition to its outcome."""

    timestamp: int
    request_id: str
    batch_index: int | None
    key: str
    alias: str
    cost_usd: float | None


class JournalEntry(Struct, frozen=True, kw_only=True):
    timestamp: int
    """Unix time in microseconds."""
    request_id: str
    batch_index: int | None
    key: str
    alias: str
    questions: QuestionSet
    content_hash: bytes
    content: str | None
    cost_usd: float | None
    outcome: StoredOutcome
    shadows: list[tuple[float | None, StoredOutcome]]
    """The cost in USD and the outcome of each shadow call."""
    labels: Sequence[Label] = ()

    @property
    def iso_time(self) -> str:
        return format_timestamp(self.timestamp)


def format_timestamp(timestamp: int) -> str:
    """Format Unix time in microseconds as ISO 8601, in UTC."""
    return datetime.fromtimestamp(timestamp / 1e6, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def build_stored_attempts(trail: Sequence[Attempt], model: str | None) -> list[StoredAttempt]:
    start_time = trail[0].started if trail else 0
    return [
        StoredAttempt(
            target=attempt.target,
            outcome=attempt.outcome,
            start_ms=int((attempt.started - start_time) * 1e4) / 10,
            duration_ms=int(attempt.seconds * 1e4) / 10,
            cost_usd=attempt.cost,
            detail=attempt.rule or attempt.skip_reason or ", ".join(attempt.failed_keys) or None,
            is_estimate=attempt.estimated_cost > 0,
            model=None if attempt.model_version == model else attempt.model_version,
        )
        for attempt in trail
    ]


def build_stored_outcome(
    decision: Decision,
    *,
    shadow: str | None = None,
    requested_model: str | None = None,
    refusal: DecisionError | None = None,
    paired: Decision | None = None,
) -> StoredOutcome:
    result = decision.outcome
    trail = build_stored_attempts(decision.trail, None if isinstance(result, DecisionError) else result.model)
    if isinstance(result, DecisionError):
        return StoredOutcome(
            error=result.as_json(), trail=trail, cache=decision.cache, shadow=shadow, requested_model=requested_model
        )
    return StoredOutcome(
        answers=list(map(_encode_answer, result.answers)),
        model=result.model,
        models=result.answered_by,
        escalated=result.escalation.positions if result.escalation else (),
        error=refusal.as_json() if refusal else None,
        trail=trail,
        cache=decision.cache,
        truncated=decision.truncated,
        shadow=shadow,
        uncalibrated={answer.position: _encode_answer(answer.provider_answer) for answer in result.calibrated},
        requested_model=requested_model,
        paired=build_stored_outcome(paired) if paired else None,
    )


def _encode_answer(answer: Answer) -> Sequence[Any]:
    if type(answer) is YesNoAnswer:
        return "y", answer.confidence, answer.probability
    if type(answer) is ChoiceAnswer:
        return "c", answer.confidence, answer.chosen, answer.probabilities
    if type(answer) is ScoreAnswer:
        return "s", answer.confidence, answer.score, answer.probabilities
    if type(answer) is BoxAnswer:
        return "b", answer.confidence, answer.top, answer.bottom, answer.left, answer.right
    if type(answer) is MultiChoiceAnswer:
        return "m", answer.confidence, answer.chosen, answer.probabilities
    if type(answer) is ExtractionAnswer:
        return "x", answer.confidence, ""  # an extracted value quotes the content, so it is not stored
    return "r", None


def decode_answer(encoded_answer: Sequence[Any]) -> Answer:
    tag, confidence, *values = encoded_answer
    return _ANSWER_TYPES_BY_TAG[tag](*values, confidence) if tag in _ANSWER_TYPES_BY_TAG else Refusal()


def decode_uncalibrated_answers(outcome: StoredOutcome) -> list[Answer]:
    """Return the answers as the providers sent them. They are not a verified result, and must not be served."""
    return [decode_answer(outcome.uncalibrated.get(index, answer)) for index, answer in enumerate(outcome.answers)]


def get_result(outcome: StoredOutcome) -> str:
    """Return the error code, or one of SUCCESS_RESULTS."""
    return str(outcome.error["code"]) if outcome.error else get_answer_source(outcome)


def get_answer_source(outcome: StoredOutcome) -> str:
    """Return one of SUCCESS_RESULTS: "fallback" unless the first allowed target in the trail answered."""
    if outcome.cache in ("hit", "shared"):
        return "cached"
    first_target = None
    for attempt in outcome.trail:
        if attempt.detail != NOT_ALLOWED:
            first_target = first_target or attempt.target
        if attempt.outcome == "ok":
            return "ok" if attempt.target == first_target else "fallback"
    return "ok"


def compute_duration_ms(outcome: StoredOutcome) -> float:
    """Return the time from the start of the first attempt to the end of the last."""
    return max([attempt.start_ms + attempt.duration_ms for attempt in outcome.trail], default=0)


def list_answer_models(outcome: StoredOutcome) -> Sequence[str]:
    return outcome.models or [outcome.model or ""] * len(outcome.answers)


def sanitize_model_name(model: str) -> str:
    """Make a provider-supplied name safe to index. PostgreSQL rejects a NUL character and an oversized index key."""
    return model[:_MAX_MODEL_NAME_LENGTH].replace("\0", "\ufffd")

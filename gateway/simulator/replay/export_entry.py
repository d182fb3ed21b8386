"""A line of `probity journal export`'s JSONL, with the fields that a replay reads."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from ....decision.answers import ChoiceAnswer, Refusal, ScoreAnswer
from ....decision.content import Content
from ....decision.description import QuestionDescription
from ....decision.errors import truncate_text
from ....decision.jsontext import parse_document
from ....decision.request import Box, Choice, MultiChoice, Question, Score, YesNo, format_option
from ....decision.verifier import ABSENT, LEVEL_KEYS, UnverifiedAnswer
from ....dialects.registry import DIALECTS
from ..answer_source import NoAnswerError


class _ExportedAnswer(Struct, frozen=True, gc=False):
    answer: Any
    probability: float | None = None
    score: float | None = None
    confidence: float | None = None
    probabilities: Sequence[float] | None = None


class _ExportedAttempt(Struct, frozen=True, gc=False):
    target: str


class _RequestFields(Struct, frozen=True, gc=False):
    model: str | None = None
    input: Raw = Raw()
    state: Raw = Raw()


class ExportEntry(Struct, frozen=True, kw_only=True, gc=False):
    request_id: str = field(name="id")
    alias: str
    dialect: str
    questions: Sequence[QuestionDescription]
    answers: Sequence[_ExportedAnswer]
    """Empty if the request failed."""
    result: str
    model: str | None
    attempts: Sequence[_ExportedAttempt]
    escalated: Sequence[int]
    request: Raw = Raw()
    """Absent if the journal stored no content, or the request had media. Such an entry cannot be replayed."""

    @property
    def name(self) -> str:
        return f"entry {truncate_text(self.request_id)!r}"

    def list_model_names(self) -> set[str]:
        """Return the model that the caller named, and those that the gateway sent to its upstreams."""
        requested_model = msgspec.json.decode(self.request, type=_RequestFields).model
        return {requested_model or self.alias, *(attempt.target.partition("/")[2] for attempt in self.attempts)}

    def read_content(self) -> Content:
        """Raises DecisionError or ValueError if `request` is invalid."""
        fields = msgspec.json.decode(self.request, type=_RequestFields)
        if (raw_content := bytes(fields.input or fields.state)).startswith(b'"'):
            return msgspec.json.decode(raw_content, type=str)
        return DIALECTS[self.dialect].read_request(parse_document(bytes(self.request))).content

    def build_answer(
        self, index: int, question: Question, option_names: Sequence[str | bool]
    ) -> UnverifiedAnswer | Refusal:
        """Return answer `index`, for `question`. `option_names` has the recorded options as `question` names them."""
        exported = self.answers[index]
        confidence = ABSENT if exported.confidence is None else exported.confidence
        if exported.answer == "(refused)" and exported.probability is None:
            return Refusal()
        if isinstance(question, YesNo):
            return UnverifiedAnswer(question.kind, exported.probability, confidence)
        if isinstance(question, Box):
            if isinstance(exported.answer, dict):
                return UnverifiedAnswer(question.kind, exported.answer, confidence)
            return UnverifiedAnswer(question.kind, None, confidence, presence_probability=0.0)
        if isinstance(question, MultiChoice):
            return UnverifiedAnswer(question.kind, exported.answer, confidence)
        if not isinstance(question, Choice | Score):
            raise NoAnswerError(f"The journal stores no extracted value, so {self.name} cannot be replayed.")
        probabilities = exported.probabilities or ()
        # A missing confidence was computed by the caller's dialect, and each dialect has its own formula.
        compute_confidence = DIALECTS[self.dialect].compute_confidence
        if isinstance(question, Score):
            if confidence is ABSENT:
                confidence = compute_confidence(ScoreAnswer(exported.score or 0, probabilities))
            by_level = dict(zip(LEVEL_KEYS, probabilities, strict=False))
            return UnverifiedAnswer(question.kind, exported.score, confidence, by_level)
        chosen = self.questions[index].options.index(exported.answer)
        if confidence is ABSENT:
            confidence = compute_confidence(ChoiceAnswer(chosen, probabilities))
        options_by_text = {format_option(option): option for option in question.options}
        options = [name if name in question.options else options_by_text[format_option(name)] for name in option_names]
        by_option = dict(zip(options, probabilities, strict=False))
        return UnverifiedAnswer(question.kind, options[chosen], confidence, by_option)

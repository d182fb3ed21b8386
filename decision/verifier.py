"""Verifies an upstream's answers before they can be returned to a caller.

Dialects render only `Verified`, and only this module can construct one. Numbers are either passed through unchanged or
the whole reply fails: nothing is clamped, renormalized or filled in. Whole answers may be moved from one `Verified` to
another. An answer that was modified, or loaded from a store, is verified again.

The field names of `ResultData` and of the structs that it contains are stored in the reply cache.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from msgspec import Struct, field, structs

from .answers import (
    Answer,
    BoxAnswer,
    ChoiceAnswer,
    Distribution,
    ExtractionAnswer,
    MultiChoiceAnswer,
    Refusal,
    ScoreAnswer,
    YesNoAnswer,
)
from .confidence import ConfidenceFormula
from .errors import VerificationError
from .extraction_rules import check_extraction
from .jsontext import dump_json, parse_json
from .request import Box, Choice, Extraction, MultiChoice, Question, Score, YesNo
from .rounding import EPSILON, FLOAT_NOISE, Tolerance
from .usage import Usage, sum_usage

LEVEL_KEYS = tuple(str(level) for level in range(255))
ABSENT: Any = object()
_EDGES = ("top", "bottom", "left", "right")
_OUTCOMES = {"true": True, "yes": True, "false": False, "no": False}
_MAX_PRESENCE_IF_ABSENT = 0.5
_SEAL = object()
_UNROUNDED = Tolerance(rounding=0)


class UnverifiedAnswer(Struct, frozen=True, gc=False):
    """One answer as the upstream returned it. The types and ranges of its values are unchecked."""

    kind: str | None
    value: Any
    """For an extraction, the whole answer object."""
    confidence: Any = ABSENT
    probabilities: Any = None
    """Keyed by option, by level number as a string, or by true and false."""
    legend: Any = None
    level: Any = None
    """A score's most probable level, which some hosts add."""
    presence_probability: Any = None
    """The probability that a box's object is present, which some hosts add."""


class UnverifiedReply(Struct, frozen=True):
    """A parsed reply that has not been verified."""

    model: Any
    answers: Sequence[UnverifiedAnswer | Refusal]
    usage: Usage


class Escalation(Struct, frozen=True):
    positions: Sequence[int]
    """The indexes of the questions that the second model answered."""
    model: str | None = None
    error: str | None = None


class CalibratedAnswer(Struct, frozen=True, gc=False):
    """Records that the answer at `position` was calibrated."""

    position: int
    provider_answer: Distribution = field(name="given")
    """The answer before calibration."""


class ResultData(Struct, frozen=True, kw_only=True):
    """The fields of a result, without the guarantee that they were verified."""

    model: str
    answers: tuple[Answer, ...]
    usage: Usage
    tolerances: frozenset[Tolerance]
    """The tolerances of the upstreams that produced the answers."""
    verbatim: bytes | None = None
    """The upstream's reply body, if it can be returned to the caller unchanged."""
    escalation: Escalation | None = None
    answered_by: tuple[str, ...] = ()
    """The model that produced each answer. Empty if `model` produced all of them."""
    calibrated: tuple[CalibratedAnswer, ...] = ()


class Verified(ResultData, frozen=True, kw_only=True):
    seal: tuple[object, object]
    """A private token and the verified `answers` object, so that a copy with other answers raises TypeError."""

    def __post_init__(self) -> None:
        if self.seal[0] is not _SEAL or self.seal[1] is not self.answers:
            raise TypeError("invalid seal: only decision.verifier may construct a Verified or replace its answers")

    @property
    def has_refusal(self) -> bool:
        return Refusal in map(type, self.answers)

    @property
    def models(self) -> tuple[str, ...]:
        return self.answered_by or (self.model,) * len(self.answers)

    def to_result_data(self, **changes: Any) -> ResultData:
        return ResultData(**{name: getattr(self, name) for name in ResultData.__struct_fields__} | changes)

    def concatenate_parts(self, later_parts: Sequence["Verified"]) -> "Verified":
        """Combine the results of a split request. The parts answer consecutive ranges of the questions."""
        parts = (self, *later_parts)
        parts_with_usage = _select_parts_with_usage(parts)
        if any(part.model != parts_with_usage[0].model for part in parts_with_usage):
            raise VerificationError(
                "model", "the parts of a split request were answered by different models", is_caller_specific=True
            )
        answers = [answer for part in parts for answer in part.answers]
        return _build_verified(
            self,
            answers,
            model=parts_with_usage[0].model,
            usage=sum_usage([part.usage for part in parts_with_usage]),
            verbatim=None,
        )

    def merge_escalated_answers(self, escalated: "Verified", positions: Sequence[int]) -> "Verified":
        """Replace the answers at `positions` with those of `escalated`, except where `escalated` has a refusal."""
        answers = list(self.answers)
        models, replaced_positions = list(self.models), []
        for position, answer, model in zip(positions, escalated.answers, escalated.models, strict=True):
            if not isinstance(answer, Refusal):
                answers[position], models[position] = answer, model
                replaced_positions.append(position)
        is_replaced = set(replaced_positions).__contains__
        calibrated = [record for record in self.calibrated if not is_replaced(record.position)]
        calibrated += [
            CalibratedAnswer(positions[record.position], record.provider_answer) for record in escalated.calibrated
        ]
        return _build_verified(
            self,
            answers,
            usage=sum_usage([part.usage for part in _select_parts_with_usage((self, escalated))]),
            tolerances=self.tolerances | escalated.tolerances,
            verbatim=None,
            escalation=Escalation(replaced_positions, escalated.model),
            answered_by=tuple(models),
            calibrated=tuple(sorted(calibrated, key=lambda record: record.position)),
        )

    def with_escalation_error(self, error: str) -> "Verified":
        return structs.replace(self, verbatim=None, escalation=Escalation((), error=error))

    def replace_absent_boxes_with_refusals(self) -> "Verified":
        """Replace each box whose object is absent with a refusal. Returns `self` if there is none."""
        if BoxAnswer not in map(type, self.answers):
            return self
        answers = tuple(
            Refusal() if type(answer) is BoxAnswer and answer.edges is None else answer for answer in self.answers
        )
        return self if answers == self.answers else _build_verified(self, answers, verbatim=None)

    def with_zero_counts(self, counts: Sequence[str]) -> "Verified":
        return structs.replace(self, usage=structs.replace(self.usage, unreported=counts, **dict.fromkeys(counts, 0)))

    def with_confidence(self, questions: Sequence[Question], formula: ConfidenceFormula) -> "Verified":
        answers = tuple(
            structs.replace(answer, confidence=formula(answer)) if isinstance(answer, Distribution) else answer
            for answer in self.answers
        )
        return verify_again(questions, self.to_result_data(answers=answers, verbatim=None))

    def with_calibrated_answers(
        self, questions: Sequence[Question], calibrated_by_index: Mapping[int, Distribution]
    ) -> "Verified":
        """Verify `calibrated_by_index`, and return a copy with those answers. Raises VerificationError.

        The provider's rounding is tolerated only in an answer whose probabilities are unchanged.
        """
        answers, calibrated = list(self.answers), []
        for index, answer in calibrated_by_index.items():
            question, provider_answer = questions[index], cast("Distribution", answers[index])
            calibrated.append(CalibratedAnswer(index, provider_answer))
            is_unchanged = type(answer) is not YesNoAnswer and answer.probabilities == provider_answer.probabilities
            tolerance = next(iter(self.tolerances)) if is_unchanged else _UNROUNDED
            answers[index] = _verify_answer(question, _to_unverified_answer(question, answer), tolerance)
        verified_answers = tuple(answers)
        return structs.replace(
            self, answers=verified_answers, seal=(_SEAL, verified_answers), verbatim=None, calibrated=tuple(calibrated)
        )


def _build_verified(result_data: ResultData, answers: Sequence[Answer], **changes: Any) -> Verified:
    verified_answers = tuple(answers)
    changes |= {"answers": verified_answers, "seal": (_SEAL, verified_answers)}
    return Verified(**structs.asdict(result_data) | changes)


def _select_parts_with_usage(parts: Sequence[Verified]) -> Sequence[Verified]:
    """Exclude blocked parts that have no token counts, unless that would exclude every part.

    An upstream can report a block as an error, without a model version or usage. Including it would make the combined
    usage unknown and the model names differ.
    """

    def is_block_without_usage(part: Verified) -> bool:
        lacks_counts = None in (part.usage.input_tokens, part.usage.output_tokens)
        return lacks_counts and all(isinstance(answer, Refusal) for answer in part.answers)

    return [part for part in parts if not is_block_without_usage(part)] or parts


def verify_reply(
    sent_questions: Sequence[Question],
    reply: UnverifiedReply,
    tolerance: Tolerance,
    verbatim: bytes | None = None,
) -> Verified:
    """Verify a reply against `sent_questions`, the questions as sent upstream. Raises VerificationError."""
    if type(reply.model) is not str:
        raise VerificationError("model", f"model must be a string, got {type(reply.model).__name__}")
    if len(reply.answers) != len(sent_questions):
        raise VerificationError("answers", f"expected {len(sent_questions)} answers, got {len(reply.answers)}")
    answers: list[Answer] = []
    try:
        for question, unverified in zip(sent_questions, reply.answers, strict=True):
            answers.append(_verify_answer(question, unverified, tolerance))
            if type(unverified) is UnverifiedAnswer and type(unverified.legend) is list:
                verbatim = None  # the SDKs parse a legend only as an object, so the dialect must write the reply
    except VerificationError as error:
        error.question_index = len(answers)
        raise
    verified_answers = tuple(answers)
    return Verified(
        model=reply.model,
        answers=verified_answers,
        usage=reply.usage,
        tolerances=frozenset([tolerance]),
        verbatim=verbatim,
        seal=(_SEAL, verified_answers),
    )


def verify_again(questions: Sequence[Question], result_data: ResultData) -> Verified:
    """Verify stored or modified answers. Each must pass with one of `result_data.tolerances`.

    Raises VerificationError.
    """
    if len(result_data.answers) != len(questions):
        raise VerificationError("answers", f"expected {len(questions)} answers, got {len(result_data.answers)}")
    *other_tolerances, last_tolerance = result_data.tolerances

    def verify_with_any_tolerance(question: Question, unverified: UnverifiedAnswer | Refusal) -> Answer:
        for tolerance in other_tolerances:
            with suppress(VerificationError):
                return _verify_answer(question, unverified, tolerance)
        return _verify_answer(question, unverified, last_tolerance)

    return _build_verified(
        result_data,
        list(map(verify_with_any_tolerance, questions, map(_to_unverified_answer, questions, result_data.answers))),
    )


def _to_unverified_answer(question: Question, answer: Answer) -> UnverifiedAnswer | Refusal:
    if type(answer) is Refusal:
        return answer
    confidence = ABSENT if answer.confidence is None else answer.confidence
    if type(answer) is YesNoAnswer:
        return UnverifiedAnswer(YesNo.kind, answer.probability, confidence)
    if type(answer) is BoxAnswer:
        return UnverifiedAnswer(Box.kind, answer.edges, confidence, presence_probability=answer.presence_probability)
    if type(answer) is ExtractionAnswer:
        fields = parse_json(answer.json.encode())
        return UnverifiedAnswer(fields.get("type") if type(fields) is dict else None, fields, confidence)
    if type(answer) is MultiChoiceAnswer:
        names = dict(enumerate(question.options)) if type(question) is MultiChoice else {}
        probabilities_by_option = answer.probabilities and {
            names.get(index): p for index, p in enumerate(answer.probabilities)
        }
        return UnverifiedAnswer(
            MultiChoice.kind, list(map(names.get, answer.chosen)), confidence, probabilities_by_option
        )
    if type(answer) is ScoreAnswer:
        return UnverifiedAnswer(
            Score.kind, answer.score, confidence, dict(zip(LEVEL_KEYS, answer.probabilities, strict=False))
        )
    options = list(question.options) if type(question) is Choice else []
    if len(options) != len(answer.probabilities) or not 0 <= answer.chosen < len(options):
        return UnverifiedAnswer(Choice.kind, None, confidence)
    return UnverifiedAnswer(
        Choice.kind, options[answer.chosen], confidence, dict(zip(options, answer.probabilities, strict=True))
    )


def _verify_answer(question: Question, unverified: UnverifiedAnswer | Refusal, tolerance: Tolerance) -> Answer:
    if not isinstance(unverified, UnverifiedAnswer):
        return unverified
    if unverified.kind != question.kind:
        raise VerificationError("type", f"the answer is not of the question's type, {question.kind}")
    confidence = unverified.confidence
    if confidence is ABSENT or (confidence is None and not isinstance(question, Choice | Score)):
        confidence = None
    elif type(confidence) is not float or not 0 <= confidence <= 1:  # fast path: no function call
        _verify_fraction(confidence, "the confidence")
    if type(question) is Choice:
        return _verify_choice(question, unverified, confidence, tolerance)
    if type(question) is Score:
        return _verify_score(question, unverified, confidence, tolerance)
    if type(question) is not YesNo:
        return _verify_value(question, unverified, confidence)
    yes_probability = _verify_fraction(unverified.value, "the probability")
    if type(unverified.probabilities) is dict:
        _verify_outcomes(unverified.probabilities, yes_probability, tolerance)
    return YesNoAnswer(yes_probability, confidence)


def _verify_value(question: Question, unverified: UnverifiedAnswer, confidence: Any) -> Answer:
    if type(question) is MultiChoice:
        return _verify_multi_choice(question, unverified, confidence)
    if type(question) is Extraction:
        check_extraction(question, unverified.value)
        return ExtractionAnswer(dump_json(unverified.value).decode(), confidence)
    return _verify_box(unverified, confidence)


def _verify_multi_choice(question: MultiChoice, unverified: UnverifiedAnswer, confidence: Any) -> MultiChoiceAnswer:
    choices, indexes = unverified.value, {option: index for index, option in enumerate(question.options)}
    if type(choices) is not list or not all(type(choice) is str and choice in indexes for choice in choices):
        raise VerificationError("choice", "choices is not a list of the question's options")
    if len(set(choices)) != len(choices):
        raise VerificationError("choice", "choices repeats an option")
    probabilities = (
        None if unverified.probabilities is None else _read_probabilities(unverified.probabilities, list(indexes))
    )
    return MultiChoiceAnswer([indexes[choice] for choice in choices], probabilities, confidence)


def _verify_outcomes(outcomes: Mapping[Any, Any], yes_probability: float, tolerance: Tolerance) -> None:
    """Check `outcomes` against `yes_probability`. Some hosts return both, and a caller may read either."""
    for outcome, probability in outcomes.items():
        if (is_yes := _OUTCOMES.get(str(outcome).lower())) is None:
            continue
        if not tolerance.allows_equal(
            _verify_fraction(probability, "a probability"), yes_probability if is_yes else 1 - yes_probability
        ):
            raise VerificationError("yes_no", "the probabilities of true and false disagree with the answer")


def _verify_choice(
    question: Choice, unverified: UnverifiedAnswer, confidence: Any, tolerance: Tolerance
) -> ChoiceAnswer:
    options = list(question.options)
    probabilities = _verify_distribution(unverified.probabilities, options, tolerance)
    # The type matters: in Python, 1 == True.
    if type(unverified.value) not in (str, bool) or unverified.value not in question.options:
        raise VerificationError("choice", "the choice is not one of the options")
    chosen = options.index(unverified.value)
    if not tolerance.allows_choice(probabilities, chosen):
        raise VerificationError("choice", "the choice is not the most probable option")
    return ChoiceAnswer(chosen, probabilities, confidence)


def _verify_score(question: Score, unverified: UnverifiedAnswer, confidence: Any, tolerance: Tolerance) -> ScoreAnswer:
    keys = LEVEL_KEYS[: len(question.levels)]
    probabilities = _verify_distribution(unverified.probabilities, keys, tolerance)
    score, level, margin = unverified.value, unverified.level, EPSILON + FLOAT_NOISE
    if type(score) not in (float, int) or not -margin <= score <= len(keys) - 1 + margin:
        raise VerificationError("range", f"the score is not a number from 0 to {len(keys) - 1}")
    if not tolerance.allows_score(probabilities, score):
        raise VerificationError("score", f"the score is not the mean level of its probabilities: got {score:.6g}")
    if level is not None and not _is_top_level(level, question.labels, probabilities, tolerance):
        raise VerificationError("level", "the level is not the most probable one")
    if unverified.legend is not None and not _is_legend(unverified.legend, keys, question.labels):
        raise VerificationError("legend", "the legend differs from the question's levels")
    return ScoreAnswer(score, probabilities, confidence)


def _is_top_level(level: Any, labels: Sequence[object], probabilities: list[float], tolerance: Tolerance) -> bool:
    """Check that `level`, which is a level's number or its label, is the most probable level."""
    matching_indexes = [index for index, label in enumerate(labels) if level in (index, LEVEL_KEYS[index], label)]
    return any(tolerance.allows_choice(probabilities, index) for index in matching_indexes)


def _is_legend(legend: Any, keys: tuple[str, ...], labels: Sequence[object]) -> bool:
    if type(legend) is list and len(legend) == len(keys):
        legend = dict(zip(keys, legend, strict=False))
    if type(legend) is not dict:
        return False
    if tuple(legend) == keys and list(legend.values()) == labels:
        return True
    if legend.keys() != set(keys):
        return False
    # The request holds floats as text, so compare its labels after serializing and parsing them.
    return all(map(_is_label, map(legend.get, keys), parse_json(dump_json(labels))))


def _is_label(entry: Any, label: object) -> bool:
    """Compare a legend entry with `label`. Some hosts return a JSON level serialized as text."""
    if type(entry) is str and type(label) is not str:
        with suppress(ValueError):
            entry = parse_json(entry.encode())
    return bool(entry == label)


def _verify_box(unverified: UnverifiedAnswer, confidence: Any) -> BoxAnswer:
    box = unverified.value
    if box is None and unverified.presence_probability is not None:
        if _verify_fraction(unverified.presence_probability, "found") > _MAX_PRESENCE_IF_ABSENT:
            raise VerificationError(
                "box",
                f"box is null, but found is {unverified.presence_probability:.6g}, above {_MAX_PRESENCE_IF_ABSENT}",
            )
        return BoxAnswer(None, None, None, None, confidence, unverified.presence_probability)
    if type(box) is not dict:
        raise VerificationError("box", "the box is missing")
    top, bottom, left, right = (_verify_fraction(box.get(edge), f"the box's {edge} edge") for edge in _EDGES)
    if top > bottom or left > right:
        edges = f"top={top}, bottom={bottom}, left={left}, right={right}"
        raise VerificationError("box", f"invalid box: expected top <= bottom and left <= right, got {edges}")
    return BoxAnswer(top, bottom, left, right, confidence)


def _verify_distribution(
    probabilities_by_key: Mapping[Any, Any] | None, keys: Sequence[Any], tolerance: Tolerance
) -> list[float]:
    probabilities = _read_probabilities(probabilities_by_key, keys)
    if not tolerance.allows_sum(probabilities):
        raise VerificationError("sum", f"the probabilities sum to {sum(probabilities):.6g}, not 1")
    return probabilities


def _read_probabilities(probabilities_by_key: Mapping[Any, Any] | None, keys: Sequence[Any]) -> list[float]:
    if type(probabilities_by_key) is not dict:
        raise VerificationError("coverage", "the answer has no probabilities")
    try:
        probabilities: list[float] = [probabilities_by_key[key] for key in keys]
    except KeyError:
        raise VerificationError("coverage", "the probabilities omit an option or level") from None
    if len(probabilities_by_key) != len(keys):
        raise VerificationError("coverage", "the probabilities include an option or level that the question lacks")
    for probability in probabilities:
        if type(probability) is not float or not 0 <= probability <= 1:  # fast path: no function call
            _verify_fraction(probability, "a probability")
    return probabilities


def _verify_fraction(value: Any, field_description: str) -> float:
    if (type(value) is float or type(value) is int) and 0 <= value <= 1:
        return value
    raise VerificationError("range", f"{field_description} is not a number from 0 to 1")

"""Simulated answers. Without a script they are based on word overlap, which is deterministic and plausible."""

import re
import zlib
from functools import partial
from typing import Any

from ...adapters.plain_text import flatten_content
from ...decision.answers import Refusal
from ...decision.content import Content
from ...decision.description import QuestionDescription, describe_questions
from ...decision.request import Box, Choice, Extraction, MultiChoice, Question, Request, YesNo, get_criteria
from ...decision.rounding import Tolerance
from ...decision.usage import Usage
from ...decision.verifier import UnverifiedAnswer, UnverifiedReply, verify_reply
from ...dialects.dialect import Dialect
from .answer_source import FixedAnswers, NoAnswerError
from .answer_values import build_distribution_answer, convert_answer
from .script import Script

_TERM_PATTERN = re.compile(r"\w{4,}")
_IMAGE_TOKENS = 256
_USD_PER_TOKEN = 0.042e-6


def generate_answers(request: Request, script: Script, rounding: float) -> FixedAnswers:
    """Return answers that are rounded to hundredths unless `rounding` is 0. An invalid rule raises NoAnswerError."""
    text, model = extract_text(request.content), (request.model or "").partition("+")[0]
    content_terms, seed = _extract_terms(text), zlib.crc32(f"{request.dialect} {request.model} {text}".encode())

    def simulate_answer(question: Question, description: QuestionDescription) -> UnverifiedAnswer:
        if isinstance(question, Box):
            return UnverifiedAnswer(question.kind, {"top": 0.2, "bottom": 0.7, "left": 0.25, "right": 0.75}, 0.8)
        if isinstance(question, MultiChoice):
            return _simulate_multi_choice(question, content_terms)
        if isinstance(question, Extraction):  # the simulator extracts nothing, so the value is always null
            return UnverifiedAnswer(question.kind, {"type": question.kind, "value": None, "p_null": 1.0})
        if rule := script.find_rule(model, description, text):
            try:
                return convert_answer(question, rule.answer)
            except ValueError as error:
                raise NoAnswerError(f"The script's answer to {rule.question!r} is invalid. {error}") from None
        if simulated_model := script.models.get(model):
            probabilities = _normalize_weights(simulated_model.compute_distribution(model, description, text), rounding)
        else:
            probabilities = _compute_overlap_distribution(question, content_terms, seed, rounding)
        return build_distribution_answer(question, probabilities, rounding)

    return FixedAnswers(list(map(simulate_answer, request.questions, describe_questions(request))))


def write_reply(
    dialect: Dialect, request: Request, fixed: FixedAnswers, rounding: float, refusal: Refusal | None = None
) -> Any:
    """Return the provider's reply body. Raises DecisionError if `dialect` cannot represent a refusal in `fixed`.

    A `refusal` with a block reason replaces every answer, and any other replaces only the last.
    """
    answers, usage = fixed.answers, _simulate_usage(dialect.name, request)
    if refusal:
        answers = [refusal] * len(answers) if refusal.block_reason else [*answers[:-1], refusal]
    model = fixed.recorded_model or f"{request.model}-simulated"
    tolerance = Tolerance(None if fixed.recorded_model else rounding)
    result = verify_reply(request.questions, UnverifiedReply(model, answers, usage), tolerance)
    if refusal_error := dialect.get_refusal_error(request, result):
        raise refusal_error

    def compute_confidence(answer: Any) -> float | None:
        value = dialect.compute_confidence(answer)
        return round(value, 2) if rounding and value else value

    if not fixed.recorded_model:
        result = result.with_confidence(request.questions, compute_confidence)
    reply = dialect.write_reply(request, result)
    del reply["usage"]["probity"]
    # Gemini's format has no `model`, which a gateway needs to recognize replayed answers.
    return {"model": model, **reply} if fixed.recorded_model else reply


def _simulate_multi_choice(question: MultiChoice, content_terms: set[str]) -> UnverifiedAnswer:
    chosen = [
        option
        for option, description in question.options.items()
        if _extract_terms(f"{option} {extract_text(description)}") & content_terms
    ]
    probabilities_by_option = {option: 0.9 if option in chosen else 0.1 for option in question.options}
    return UnverifiedAnswer(question.kind, chosen, probabilities=probabilities_by_option)


def _compute_overlap_distribution(
    question: Question, content_terms: set[str], seed: int, rounding: float
) -> list[float]:
    if isinstance(question, YesNo):
        texts = ["", f"{extract_text(question.instructions)} {extract_text(question.if_yes)}"]
    elif isinstance(question, Choice):
        texts = [f"{option} {extract_text(description)}" for option, description in question.options.items()]
    else:
        texts = list(map(extract_text, get_criteria(question)))
    weights = [
        (1 + 20 * len(_extract_terms(text) & content_terms)) * (1 + zlib.crc32(text.encode(), seed) / 2**32)
        for text in texts
    ]
    if not isinstance(question, YesNo):
        return _normalize_weights(weights, rounding)
    yes_probability = min(0.99, max(0.01, _normalize_weights([3 * weights[0], weights[1]], rounding)[1]))
    return [1 - yes_probability, yes_probability]


def _normalize_weights(weights: list[float], rounding: float) -> list[float]:
    total = sum(weights)
    if not rounding:
        return [weight / total for weight in weights]
    # Like the providers, round to hundredths and then correct the sum: the largest remainders round up.
    percentages = [100 * weight / total for weight in weights]
    hundredths = list(map(int, percentages))
    for index in sorted(range(len(hundredths)), key=lambda index: hundredths[index] - percentages[index])[
        : 100 - sum(hundredths)
    ]:
        hundredths[index] += 1
    return [count / 100 for count in hundredths]


def _simulate_usage(provider: str, request: Request) -> Usage:
    text_tokens, media_tokens = 1 + request.text_bytes // 4, _IMAGE_TOKENS * len(request.media)
    input_tokens = text_tokens + media_tokens
    build_usage = partial(Usage, provider=provider, basis="", input_tokens=input_tokens)
    match provider:
        case "openai":
            return build_usage(
                output_tokens=0, total_tokens=input_tokens, cached_tokens=0, cache_write_tokens=0, reasoning_tokens=0
            )
        case "gemini":
            by_modality = [("text", text_tokens), ("image", media_tokens)][: 1 + bool(media_tokens)]
            return build_usage(output_tokens=0, total_tokens=input_tokens, by_modality=by_modality)
    cost = input_tokens * _USD_PER_TOKEN if provider == "openrouter" else None
    return build_usage(output_tokens=20 * len(request.questions), cost=cost)


def extract_text(content: Content | None) -> str:
    return " ".join(piece for piece in flatten_content(content or "") if isinstance(piece, str))


def _extract_terms(text: str) -> set[str]:
    return set(_TERM_PATTERN.findall(text.lower()))

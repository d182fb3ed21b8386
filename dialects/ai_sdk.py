"""The AI SDK's gateway dialect, which the SDK uses when a model is specified as a plain string.

No upstream uses this dialect, so its requests are always translated.
"""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import mul
from typing import Any, Literal, cast

import msgspec
from msgspec import Raw, Struct, structs

from ..decision.answers import Answer, ChoiceAnswer, ScoreAnswer, YesNoAnswer
from ..decision.confidence import compute_normalized_confidence
from ..decision.content import Content, Json, build_content, is_json
from ..decision.errors import DecisionError, JsonPath, format_json_path
from ..decision.jsontext import Document, dump_json
from ..decision.media import Media, MediaKind
from ..decision.request import Choice, Question, Request, Score
from ..decision.rounding import Tolerance
from ..decision.verifier import LEVEL_KEYS, Verified
from . import keyed
from .dialect import Dialect, is_nonempty_json_array, is_nonempty_json_string, is_nonempty_string_or_container
from .error_codes import AI_SDK_ERRORS
from .media import compute_text_size, read_base64_media
from .provenance import build_provenance, omit_none_values
from .schemas import ai_sdk as schema
from .typesafe import LONG_CONTEXT_HEADER
from .validation import SchemaValidator

_validate_request = SchemaValidator(schema.AiSdkRequest)
_validate_forwarded_options = SchemaValidator(schema.ForwardedOptionsHolder)

# These affect neither who receives the content nor which model answers, so they are ignored with a warning.
_IGNORED_FIELDS = ("maxOutputTokens", "reasoning")
_IGNORED_OPTIONS = ("tags", "user", "sessionId", "caching", "idempotencyKey", "experimental_streamingImageDecoding")
# Ignored if false. Any other non-null value is rejected as unsupported.
_BOOLEAN_OPTIONS = ("zeroDataRetention", "disallowPromptTraining", "sessionAffinity")
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_SDK_TOLERANCE = 0.9e-6  # just below the absolute tolerance of the SDK's own validation
_HINTS_BY_OPTION = {
    ("openai", "safetyIdentifier"): "safety_identifier",
    ("openai", "promptCacheKey"): "prompt_cache_key",
    ("perplexity", "mode"): "mode",
    ("perplexity", "maxStaleness"): "max_staleness",
}
_FORWARDED_OPTIONS = frozenset((*_HINTS_BY_OPTION, ("typesafe", "longContext")))


def read_request(document: Document) -> Request:
    body = document.value
    unknown_field = _validate_request(body)
    _reject_unsupported_options(body, (), allowed=_FORWARDED_OPTIONS)
    if options := body.get("providerOptions") or {}:
        _validate_forwarded_options({"providerOptions": options})
    is_long_context = options.get("typesafe", {}).get("longContext")
    pieces = [_read_part(part, ("stateParts", index)) for index, part in enumerate(body["stateParts"])]
    media = [piece for piece in pieces if isinstance(piece, Media)]
    return Request(
        dialect="ai-sdk",
        model=body.get("model"),
        content=build_content(pieces),
        questions=list(map(_replace_null_levels, keyed.read_questions(body["questions"]))),
        original=body,
        text_bytes=compute_text_size(document, media),
        depth=document.depth,
        media=media,
        hints=frozenset(_read_hint_values(body)) if options else frozenset(),
        native_field=unknown_field,
        headers=((LONG_CONTEXT_HEADER, "true"),) if is_long_context else (),
    )


def _read_hint_values(body: Mapping[str, Any]) -> dict[str, Any]:
    options = body.get("providerOptions") or {}
    values = ((hint, options.get(provider, {}).get(name)) for (provider, name), hint in _HINTS_BY_OPTION.items())
    return {hint: value for hint, value in values if value is not None}


def _reject_unsupported_options(
    container: Mapping[str, Any], path: JsonPath, allowed: Container[tuple[str, str]] = ()
) -> None:
    """Raise DecisionError for an entry of `providerOptions` that is neither in `allowed` nor known to be ignorable.

    An unknown option could hold a data policy, a route or a credential, so the message omits its value.
    """
    for provider, options in (container.get("providerOptions") or {}).items():
        for name, value in options.items():
            is_ignorable = provider == "gateway" and (
                name in _IGNORED_OPTIONS or (name in _BOOLEAN_OPTIONS and value is False)
            )
            if value is not None and not is_ignorable and (provider, name) not in allowed:
                option_path = (*path, "providerOptions", provider, name)
                message = "unsupported provider option. Remove it, and set the routing and keys in the alias"
                raise DecisionError(
                    "unsupported_request", f"{format_json_path(option_path)}: {message}.", path=option_path
                )


def _read_part(part: dict[str, Any], path: JsonPath) -> str | Json | Media:
    _reject_unsupported_options(part, path)
    if part["type"] == "file":
        kind, _, subtype = part["mediaType"].partition("/")
        mime = None if subtype in ("", "*") else part["mediaType"]
        media_kind = _MEDIA_KINDS.get(kind, "document")
        return read_base64_media(part["data"], "data", media_kind, mime, (*path, "data"), name=part.get("filename"))
    value = part["text"] if part["type"] == "text" else part["value"]
    return value if isinstance(value, str | dict | list) else dump_json(value).decode()


def _replace_null_levels(question: Question) -> Question:
    if isinstance(question, Score) and None in question.labels:
        levels = ["" if level is None else level for level in question.levels]
        return structs.replace(question, levels=levels, labels=levels)
    return question


class _SinglePart(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text", "json"]
    text: Raw = Raw()
    value: Raw = Raw()


_decode_single_part = msgspec.json.Decoder(tuple[_SinglePart]).decode


def _unwrap_content(parts: Raw) -> Raw | None:
    """Return the content of `parts` if it consists of a single text or JSON part, otherwise None."""
    with suppress(msgspec.DecodeError):
        (part,) = _decode_single_part(parts)
        if part.type == "text" and is_nonempty_json_string(part.text) and not part.value:
            return part.text
        if part.type == "json" and is_nonempty_string_or_container(part.value) and not part.text:
            return part.value
    return None


def _wrap_content(content: Content) -> list[dict[str, Any]]:
    return [{"type": "json", "value": content} if is_json(content) else {"type": "text", "text": content}]


def write_reply(request: Request, result: Verified) -> schema.AiSdkReply:
    answers: dict[Any, schema.AiSdkAnswer] = {}
    confidence_by_name: dict[Any, float] = {}
    for question, answer in zip(request.questions, result.answers, strict=True):
        answers[question.name] = _write_answer(question, answer)
        if (answer_confidence := getattr(answer, "confidence", None)) is not None:
            confidence_by_name[question.name] = answer_confidence
    reply: schema.AiSdkReply = {
        "model": result.model,
        "answers": answers,
        "usage": omit_none_values(inputTokens=result.usage.input_tokens, outputTokens=result.usage.output_tokens),
        "warnings": [{"type": "unsupported", "feature": name} for name in _iter_ignored_features(request.original)],
        "providerMetadata": {"probity": {**build_provenance(request, result), "confidence": confidence_by_name}},
    }
    if (decimals := _compute_rounding_decimals(result.answers)) is not None:
        reply["rounding"] = {"probabilityDecimals": decimals, "scoreDecimals": decimals}
    return reply


def _write_answer(question: Question, answer: Answer) -> schema.AiSdkAnswer:
    if type(answer) is YesNoAnswer:
        return {"type": "boolean", "probability": answer.probability}
    if type(answer) is ChoiceAnswer and type(question) is Choice:
        return cast(schema.AiSdkAnswer, keyed.write_choice_answer(question, answer))
    if type(answer) is ScoreAnswer:
        probabilities_by_level = dict(zip(LEVEL_KEYS, answer.probabilities, strict=False))
        # The verifier tolerates floating-point error outside the level range, but the SDK does not.
        score = min(max(answer.score, 0), len(probabilities_by_level) - 1)
        return {"type": "score", "score": score, "probabilities": probabilities_by_level}
    return {"type": "refusal"}


def _iter_ignored_features(body: Mapping[str, Any]) -> Iterator[str]:
    yield from (name for name in _IGNORED_FIELDS if body.get(name) is not None)
    if options := (body.get("providerOptions") or {}).get("gateway"):
        yield from (f"providerOptions.gateway.{name}" for name in _IGNORED_OPTIONS if options.get(name) is not None)


def _compute_rounding_decimals(answers: Sequence[Answer]) -> int | None:
    """Return the decimal count to declare in the reply's `rounding`, or None if `answers` need no tolerance.

    The SDK validates the answers again, with a tolerance of half the declared rounding step for each number. The step
    is the provider's, or a coarser one where the SDK's rules are stricter than the verifier's.
    """
    step = 0.0
    for answer in answers:
        if type(answer) is ChoiceAnswer or type(answer) is ScoreAnswer:
            probabilities, probability_count = answer.probabilities, len(answer.probabilities)
            required_step = 2 * (abs(sum(probabilities) - 1) - _SDK_TOLERANCE) / probability_count
            if type(answer) is ChoiceAnswer:
                required_step = max(required_step, max(probabilities) - probabilities[answer.chosen] - _SDK_TOLERANCE)
            elif type(answer) is ScoreAnswer:
                score_error = (
                    abs(answer.score - sum(map(mul, range(probability_count), probabilities))) - _SDK_TOLERANCE
                )
                required_step = max(
                    required_step, 2 * score_error / (probability_count * (probability_count - 1) / 2 + 1)
                )
            if required_step > 0:
                step = max(step, required_step, Tolerance().find_step(probabilities))
    return max(0, min(15, math.floor(1e-9 - math.log10(step)))) if step else None


def write_error(error: DecisionError) -> tuple[int, schema.AiSdkError]:
    error_type = AI_SDK_ERRORS.get_code(
        error, "invalid_request_error" if error.status < 500 else "internal_server_error"
    )
    return error.status, {"error": {"message": error.message, "type": error_type, "code": error.code}}


AI_SDK = Dialect(
    name="ai-sdk",
    version="v4",
    paths=("/v4/ai/decision-model",),
    model_header=b"ai-model-id",
    content_field="stateParts",
    can_keep_raw=is_nonempty_json_array,
    unwrap_content=_unwrap_content,
    wrap_content=_wrap_content,
    read_request=read_request,
    write_reply=write_reply,
    write_error=write_error,
    compute_confidence=compute_normalized_confidence,
    refusal_scope="question",
    reported_usage_counts=("input_tokens", "output_tokens"),
    read_hint_values=_read_hint_values,
    schemas=(schema.AiSdkRequest, schema.AiSdkReply, schema.AiSdkError),
)

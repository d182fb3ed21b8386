"""TypeSafe's dialect: JSON state, keyed questions, images by reference, and batches of states."""

from collections.abc import Callable, Sequence
from typing import Any

from ..decision.confidence import compute_normalized_confidence
from ..decision.content import Content
from ..decision.derived_cache import DerivedCache
from ..decision.errors import DecisionError
from ..decision.jsontext import Document, dump_json
from ..decision.request import Question, Request, collect_media
from ..decision.verifier import Verified
from . import keyed
from .assets import AssetResolver, reject_unused_files
from .dialect import BatchRoute, Dialect, is_nonempty_string_or_container
from .error_codes import TYPESAFE_ERRORS
from .media import compute_text_size
from .provenance import build_provenance, omit_none_values
from .schemas import typesafe as schema
from .sdks import AI_SDK_PROFILE, SdkProfile
from .validation import SchemaValidator

LONG_CONTEXT_HEADER = "typesafe-danger-zone-long-context"

_validate_request = SchemaValidator(schema.TypeSafeRequest)
_validate_batch = SchemaValidator(schema.BatchRequest)


def read_request(document: Document) -> Request:
    body = document.value
    unknown_field = _validate_request(body)
    content, questions = read_with_assets(document, body["state"])
    media = collect_media(content, questions) if body.get("assets") else ()
    text_bytes = compute_text_size(document, media)
    return Request(
        dialect="typesafe",
        model=body.get("model"),
        content=content,
        questions=questions,
        original=body,
        text_bytes=text_bytes,
        depth=document.depth,
        media=media,
        native_field=unknown_field,
    )


def read_with_assets(
    document: Document, state: Any, convert_content: Callable[[Any], Any] | None = None
) -> tuple[Any, list[Question]]:
    """Return `state` and the questions, with each asset reference replaced by its media.

    `convert_content` is applied to the questions' instructions and criteria first.
    """
    body = document.value
    if not body.get("assets"):
        reject_unused_files(document.files)
        return state, keyed.read_questions(body["questions"], convert_content=convert_content)
    assets = AssetResolver(body["assets"], document.files)
    convert_and_resolve = (
        (lambda content: assets.resolve_references(convert_content(content)))
        if convert_content
        else assets.resolve_references
    )
    resolved = (
        assets.resolve_references(state),
        keyed.read_questions(body["questions"], convert_content=convert_and_resolve),
    )
    assets.reject_unreferenced()
    return resolved


def read_batch(document: Document) -> list[Request]:
    """Return one request per state. The requests share the questions, and each has only the assets that it uses."""
    body = document.value
    unknown_field = _validate_batch(body)
    contents: list[Content]
    contents, questions = read_with_assets(document, body["states"])
    shared_fields = {key: value for key, value in body.items() if key != "states"}
    questions_size = len(dump_json(body["questions"]))
    questions_media = collect_media("", questions) if body.get("assets") else []
    derived_cache = DerivedCache()
    return [
        Request(
            dialect="typesafe",
            model=body.get("model"),
            content=content,
            questions=questions,
            original={**shared_fields, "state": state},
            text_bytes=questions_size + len(dump_json(state)),
            depth=document.depth,
            media=collect_media(content, ()) + questions_media if body.get("assets") else (),
            native_field=unknown_field,
            derived_cache=derived_cache,
        )
        for state, content in zip(body["states"], contents, strict=True)
    ]


def write_reply(request: Request, result: Verified) -> schema.TypeSafeReply:
    usage = result.usage
    return {
        "model": result.model,
        "answers": keyed.write_answers(request, result, compute_normalized_confidence, include_yes_no_confidence=False),
        "usage": omit_none_values(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            probity=build_provenance(request, result),
        ),
    }


def write_batch(
    model: str, results: Sequence[bytes | DecisionError], input_tokens: int | None, output_tokens: int | None
) -> bytes:
    """Serialize a batch reply. Each item of `results` is a state's error, or its reply, which is copied verbatim."""
    counts = omit_none_values(input_tokens=input_tokens, output_tokens=output_tokens)
    rows = b",".join(
        result if isinstance(result, bytes) else dump_json({"error": result.as_json()}) for result in results
    )
    return b'{"model":%b,"results":[%b],"total_usage":%b}' % (dump_json(model), rows, dump_json(counts))


def write_error(error: DecisionError) -> tuple[int, schema.TypeSafeError]:
    if error.code == "invalid_request":
        pydantic_type = next(iter(error.causes), "value_error")  # TypeSafe validates with pydantic too
        return 422, {"detail": [{"loc": ["body", *error.path], "msg": error.message, "type": pydantic_type}]}
    message, code = TYPESAFE_ERRORS.format_message(error), TYPESAFE_ERRORS.get_code(error)
    return error.status, {"detail": {"error_type": code, "message": message}}


TYPESAFE = Dialect(
    name="typesafe",
    version="v1",
    paths=("/v1/systemone", "/v0/decisions"),
    batch=BatchRoute(
        path="/v1/systemone/batch",
        content_field="states",
        read_requests=read_batch,
        write_reply=write_batch,
        schemas=(schema.BatchRequest, schema.BatchReply, schema.TypeSafeError),
    ),
    content_field="state",
    can_keep_raw=is_nonempty_string_or_container,
    read_request=read_request,
    write_reply=write_reply,
    write_error=write_error,
    compute_confidence=compute_normalized_confidence,
    refusal_scope="none",
    reported_usage_counts=("input_tokens", "output_tokens"),
    client_timeout=10,
    retrying_sdks=(
        AI_SDK_PROFILE,
        SdkProfile(header=b"x-typesafe-runtime", header_substring=b"python/", requires_box=True),
        SdkProfile(header=b"x-typesafe-sdk"),
        SdkProfile(header_substring=b"typesafe-sdk"),
    ),
    request_id_headers=(b"x-request-id", b"x-typesafe-request-id"),
    accepts_multipart=True,
    schemas=(schema.TypeSafeRequest, schema.TypeSafeReply, schema.TypeSafeError),
)

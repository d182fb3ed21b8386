"""Perplexity's caller dialect: TypeSafe's request and reply.

Images are elements of the `state` array, as in OpenRouter's dialect.
"""

import math

from msgspec import structs

from ..decision.jsontext import Document
from ..decision.request import Request
from . import openai, openrouter, typesafe
from .schemas import perplexity as schema
from .sdks import AI_SDK_PROFILE
from .validation import SchemaValidator

HINTS = ("mode", "max_staleness")

_validate_search_options = SchemaValidator(schema.SearchOptions)


def read_request(document: Document) -> Request:
    body = document.value
    options = {name: body.pop(name) for name in HINTS if name in body} if isinstance(body, dict) else {}
    _validate_search_options(options)
    request = openrouter.read_request(document)
    # OpenRouter's hints are unknown fields in this dialect, so they become `native_field` and are not dropped.
    return structs.replace(
        request,
        dialect="perplexity",
        native_field=request.native_field or min(request.hints, default=None),
        original={**request.original, **options},
        hints=frozenset(name for name, value in options.items() if value is not None),
    )


PERPLEXITY = structs.replace(
    openrouter.OPENROUTER,
    name="perplexity",
    version="v1",
    paths=("/perplexity/v1/decisions",),
    identifying_header=b"x-pplx-integration",
    read_request=read_request,
    write_reply=typesafe.write_reply,
    write_error=openai.write_error,
    refusal_scope="none",
    required_usage_counts=(),
    hints=HINTS,
    hints_by_header={},
    client_timeout=math.inf,
    retrying_sdks=(AI_SDK_PROFILE,),
    schemas=(schema.PerplexityRequest, typesafe.TYPESAFE.schemas[1], openai.OPENAI.schemas[2]),
)

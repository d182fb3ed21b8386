"""The adapter for OpenRouter's dialect. Images are TypeSafe assets for Jev, and state items for other models."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from ..decision.capabilities import Capabilities
from ..decision.errors import VerificationError
from ..decision.request import Extraction, Request, collect_media
from ..decision.usage import Usage, is_cost
from . import keyed, typesafe
from .adapter import Adapter, TranslatedRequest, get_usage_section
from .names import SIMPLE_NAME
from .state_items import escape_raw_media_parts, write_items

_ALPHA_PATH, _V1_PATH = "/alpha/decisions", "/v1/decisions"


def write(request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    if request.dialect == "openrouter":
        return typesafe.write_native(request, model, capabilities)
    # An image inside a question can only be sent as an asset reference.
    by_reference = bool(request.media) and (capabilities.asset_references or bool(collect_media("", request.questions)))
    # Name rules depend on the serving model, and every model accepts `SIMPLE_NAME`.
    style = structs.replace(
        typesafe.get_question_style(capabilities, uses_references=by_reference), is_legal_name=SIMPLE_NAME
    )
    questions, sent_questions = keyed.write_questions(request, style)
    if request.media and not by_reference:
        state = write_items(request.content)
    else:
        state = typesafe.write_value(request.content, uses_references=by_reference, escapes_media_parts=True)
    body = {"model": model, "state": state, "questions": questions}
    return TranslatedRequest(body | typesafe.write_assets(request) if by_reference else body, sent_questions, False)


def select_url(url: str, request: Request) -> str:
    """Return the v1 route for a request that only v1 accepts. A `url` with a custom path is used as it is."""
    has_extraction = request.native_type and Extraction in map(type, request.questions)
    if not has_extraction and (request.dialect != "openrouter" or "reference_date" not in request.original):
        return url
    parts = urlsplit(url)
    if not parts.path.endswith(_ALPHA_PATH):
        return url
    return parts._replace(path=parts.path.removesuffix(_ALPHA_PATH) + _V1_PATH).geturl()


def read_usage(reply: dict[str, Any], provider: str) -> Usage:
    usage = get_usage_section(reply, "usage")
    cached_tokens = get_usage_section(usage, "input_tokens_details").get("cached_tokens")
    cost, is_cost_partial = usage.get("cost"), False
    if usage.get("is_byok") is True:
        # With the customer's own provider key, `cost` is only OpenRouter's fee. Otherwise it includes the inference.
        inference_cost = get_usage_section(usage, "cost_details").get("upstream_inference_cost")
        if not all(amount is None or is_cost(amount) for amount in (cost, inference_cost)):
            raise VerificationError(
                "usage", "cost or cost_details.upstream_inference_cost is not a non-negative number"
            )
        if inference_cost is None:
            cost, is_cost_partial = cost or None, bool(cost)
        else:
            cost = (cost or 0) + inference_cost
    return Usage(
        provider=provider,
        basis="provider_reported",
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        cached_tokens=cached_tokens,
        cost=cost,
        is_cost_partial=is_cost_partial,
    )


OPENROUTER = Adapter(
    dialect="openrouter",
    write=write,
    content_field="state",
    write_raw=lambda content, _capabilities: escape_raw_media_parts(content),
    read_answers=partial(keyed.read_answers, allow_refusals=True),
    read_usage=read_usage,
    select_url=select_url,
    forwarded_headers=("http-referer", "x-openrouter-title", "x-title", "x-openrouter-categories", "x-session-id"),
)

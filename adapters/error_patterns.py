"""Each host's error patterns, for errors that the HTTP status alone would misclassify. The first match applies.

The sources are the hosts' error pages, their SDKs and servers, and users' reports of real replies.
"""

from ..decision.answers import BLOCK_REASONS
from .diagnosis import ErrorPattern, Fault

_REJECTION_STATUSES = (400, 413, 422)

ANY_HOST = (
    ErrorPattern(Fault.BAD_KEY, codes=("invalid_api_key",)),
    ErrorPattern(Fault.BLOCKED, codes=("content_filter", "content_policy_violation")),
    ErrorPattern(
        Fault.OVERFLOW,
        (*_REJECTION_STATUSES, 500),
        codes=("context_length_exceeded", "max_tokens_exceeded", "exceed_context_size_error", "truncated_input"),
    ),
    ErrorPattern(
        Fault.OVERFLOW,
        _REJECTION_STATUSES,
        # A router such as OpenRouter embeds its provider's error code in the message.
        message_regex=r"max_tokens_exceeded|context_length_exceeded|exceeds the token limit"
        r"|context (?:length|window|size)"
        r"|token count .{0,40}exceeds|maximum number of tokens|too many tokens|(?:input|prompt) is too long",
    ),
    ErrorPattern(
        Fault.UNKNOWN_MODEL,
        (400, 403, 404, 422),
        codes=("model_not_found",),
        message_regex=r"(?:unknown|invalid|unsupported|no such|not a valid) model|no endpoints found"
        r"|^(?:the |requested )?model\b.{0,300}(not found|does not exist|not available)",
    ),
)

OPENAI = (
    ErrorPattern(
        Fault.NO_CREDIT,
        codes=(
            "insufficient_quota",
            "credit_balance_exhausted",
            "api_key_spend_limit_exceeded",
            "project_spend_limit_exceeded",
            "organization_spend_limit_exceeded",
            "organization_usage_limit_exceeded",
            "billing_hard_limit_reached",
            "billing_not_active",
        ),
    ),
    ErrorPattern(Fault.ACCOUNT, codes=("unsupported_country_region_territory",)),
    ErrorPattern(Fault.BLOCKED, (400, 403), codes=("image_content_policy_violation", "bio_policy", "cyber_policy")),
)

AZURE = (
    ErrorPattern(Fault.UNKNOWN_MODEL, codes=("deploymentnotfound",)),
    ErrorPattern(Fault.BLOCKED, codes=("responsibleaipolicyviolation",)),
    *OPENAI,
)

GEMINI = (
    ErrorPattern(
        Fault.BAD_KEY, (400,), codes=("api_key_invalid",), message_regex=r"^api key (?:not valid|expired|not found)"
    ),
    ErrorPattern(
        Fault.ACCOUNT, (400,), codes=("failed_precondition",), message_regex=r"^user location is not supported"
    ),
    ErrorPattern(
        Fault.BLOCKED,
        (400,),
        codes=(*BLOCK_REASONS, "content_blocked", "image_prohibited_content", "spii", "recitation", "image_recitation"),
    ),
)

OPENROUTER = (
    ErrorPattern(Fault.RATE_LIMITED, (402,), codes=("in_flight_budget_exhausted", "openrouter_in_flight_budget")),
    ErrorPattern(Fault.DECLINED, (402,), codes=("weight_exceeds_budget",)),  # a smaller request would still be served
    ErrorPattern(Fault.BLOCKED, codes=("content_policy_violation", "refusal")),
    ErrorPattern(Fault.BLOCKED, (403,), fields=("patterns", "reasons")),
    ErrorPattern(
        Fault.NO_CREDIT, (402, 403), fields=("limit_source",), message_regex=r"^[\w ]{0,40}(budget|limit exceeded)"
    ),
    ErrorPattern(Fault.NO_CREDIT, (400,), codes=("token_limit_exceeded",)),
    ErrorPattern(Fault.ACCOUNT, (403,), message_regex=r"not available in your region"),
    ErrorPattern(Fault.OVERFLOW, (400,), codes=("string_too_long",)),
    # Image limits depend on the serving model, so another target may accept the image.
    ErrorPattern(
        Fault.DECLINED,
        codes=("image_too_large", "image_too_small", "unsupported_image_format", "image_not_found"),
    ),
    ErrorPattern(
        Fault.BLOCKED, (403,), message_regex=r"your input was flagged|^flagged by moderation|^request blocked"
    ),
    ErrorPattern(Fault.REFUSED, (502,), message_regex=r"^[\w .:/-]{0,80}refused to answer question\b"),
    ErrorPattern(Fault.FORBIDDEN, (403,)),  # ambiguous: the cause may be the key or the content
)

VERCEL = (
    ErrorPattern(Fault.NO_CREDIT, codes=("insufficient_funds", "quota_for_entity_exceeded")),
    ErrorPattern(Fault.ACCOUNT, codes=("customer_verification_required",)),
)

CLOUDFLARE = (
    ErrorPattern(Fault.UNKNOWN_MODEL, (400, 404), codes=("7000", "5007", "3042")),
    ErrorPattern(Fault.WRONG_URL, codes=("7003",)),  # a wrong account id
    ErrorPattern(Fault.BAD_KEY, codes=("10000",)),
    ErrorPattern(Fault.ACCOUNT, codes=("3023",)),
    ErrorPattern(Fault.NO_CREDIT, codes=("3036",)),  # the daily free quota is exhausted; sent with status 429
    ErrorPattern(Fault.NO_CREDIT, codes=("2021",)),
    ErrorPattern(Fault.OVERFLOW, codes=("5021",)),
)

ALIBABA = (
    ErrorPattern(Fault.NO_CREDIT, codes=("arrearage",)),
    ErrorPattern(Fault.BAD_KEY, codes=("invalidapikey",)),
    ErrorPattern(Fault.BLOCKED, codes=("datainspectionfailed", "data_inspection_failed")),
    ErrorPattern(Fault.OVERFLOW, (400,), message_regex=r"range of input length should be"),
)

FIREWORKS = (ErrorPattern(Fault.ACCOUNT, (412,)),)

OLLAMA = (
    ErrorPattern(
        Fault.OVERFLOW, _REJECTION_STATUSES, message_regex=r"^prompt \d+ (?:has|requires) \d+ (?:context )?tokens"
    ),
    ErrorPattern(Fault.UNKNOWN_MODEL, (400,), message_regex=r"does not support decision"),
)

LLAMACPP = (
    ErrorPattern(Fault.OVERFLOW, (400, 500), message_regex=r"input is too large to process|do not fit in the context"),
)

OPENDECIDER = (ErrorPattern(Fault.OVERFLOW, (422,), message_regex=r"^'state' is longer than"),)

"""Profiles of the SDKs that retry failed requests regardless of the reply's headers."""

import math

from msgspec import Struct


class SdkProfile(Struct, frozen=True, kw_only=True):
    header: bytes = b"user-agent"
    header_substring: bytes = b""
    """The SDK is identified by this substring in the value of `header`."""
    client_timeout: float | None = None
    """The SDK's default timeout in seconds, if it differs from `Dialect.client_timeout`."""
    non_retryable_status: int | None = None
    """The non-retryable HTTP status to return to an SDK that keeps retrying 5xx responses, such as 424."""
    requires_box: bool = False
    """If true, the SDK raises on `"box": null`, so an absent object is returned as a refusal."""


AI_SDK_PROFILE = SdkProfile(header_substring=b"ai-sdk", client_timeout=math.inf)
"""Vercel's AI SDK, which has a provider for every dialect."""

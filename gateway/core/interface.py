"""The gateway's internal interface: a `Decide` takes a `Context` and a `Request`, and returns a `Decision`.

Each alias is one `Decide`, composed of wrappers around the attempt loop (`pipeline/pipeline.py`). The HTTP routes and
the commands call it and then render the result. Logs, metrics, traces and spend are derived from the `Decision`.

A `Decide` returns its errors instead of raising them, because a failed request may still have cost money. That includes
cancellation: if its task is cancelled, it cancels its calls in flight and returns the error `cancelled`. The task's
owner records that decision, and then calls `runtime.tasks.resume_cancellation`.
"""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.sdks import SdkProfile
from .admission import Reservation
from .caller import ANONYMOUS_CALLER, Caller


class RequestRecord(Struct, frozen=True, gc=False):
    """The fields of a request that the journal stores."""

    timestamp: int
    """Microseconds since the Unix epoch."""
    request_id: str
    batch_index: int | None
    key_name: str
    alias: str
    question_set: tuple[int, str]
    """The digest and the serialized text of the questions."""
    content_hash: bytes
    content: str | None
    wording_digests: str = ""
    """If `question_set` omits the wording, each question's wording digest, separated by spaces."""
    user_digest: bytes = b""
    """The digest of the end user's id, before the journal's salt. Empty if the request names no user."""


class CostEstimate(Struct, frozen=True, gc=False):
    """The expected cost and the plausible maximum cost of one call to `target`."""

    target: str
    expected_usd: float
    max_usd: float


class Budget(Protocol):
    async def reserve(self, estimate_cost: Callable[[], CostEstimate]) -> CostEstimate:
        """Reserve the cost of one call. It may wait for other calls, and then estimates again. Raises Failure."""

    def release(self, estimate: CostEstimate, cost: float) -> None:
        """Replace the reservation with the call's `cost` in dollars."""


class Context(Struct, frozen=True, kw_only=True):
    """A request's metadata and resources. Times are on the monotonic clock."""

    request_id: str
    caller: Caller = ANONYMOUS_CALLER
    live_caller: Caller | None = None
    """If `caller.is_background`, the caller whose request is copied."""
    started: float
    deadline: float
    client_timeout: float = math.inf
    """The client's timeout in seconds from `started`. It sets the hedge delay; only `deadline` fails the request."""
    sdk: SdkProfile | None = None
    """Set if the client is an SDK that retries failed requests automatically."""
    billed_attempt_counts: Mapping[str, int] = {}
    """For an SDK retry, the number of attempts that were already billed, by target label."""
    skip_cache: bool = False
    budget: Budget | None = None
    """Set if the caller's key has a budget."""
    reservation: Reservation | None = None
    """The request's admitted capacity. It grows if a reply is larger than expected."""
    requires_worker_thread: bool = False
    """The request is too large to serialize or verify on the event loop."""
    batch_index: int | None = None
    user_id: str | bytes | None = None
    """The end user that `x-probity-user` names. It must not be logged or stored."""
    request_record: RequestRecord | None = None
    """Identifies the journal entry to which a shadow's answers are added."""
    key_header: tuple[str, str] | None = None
    """The header name and value of the provider key for one call. It overrides the route's own key."""

    @property
    def key_holder(self) -> Caller:
        """The caller that sent the content, whose `allowed_upstreams` apply."""
        return self.live_caller or self.caller


class CallTotals(Struct):
    """Totals over the calls of one attempt. A split request makes several calls in one attempt."""

    failed_keys: tuple[str, ...] = ()
    """The number and fault of each pooled key that was put in cooldown."""
    reply_count: int = 0
    """Calls that received a 200."""
    abandoned_count: int = 0
    """Calls that were sent in full and cancelled before their reply. Providers bill those too."""
    upstream_seconds: float = 0.0
    """The time from sending a call to the end of its reply's body."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In dollars. None if no call was charged, or no price is known."""
    estimated_cost: float = 0.0
    """The part of `cost` for which the upstream reported no token count."""


# msgspec, unlike dataclasses, allows a frozen subclass of a mutable class.
class Attempt(CallTotals, frozen=True, kw_only=True, gc=False):  # type: ignore[misc]
    """A finished attempt, or a skipped target. It holds no key and no content, so every field can be logged."""

    alias: str
    upstream: str
    target: str
    started: float
    seconds: float = 0.0
    outcome: str
    """ok, skipped, overtaken, cancelled, or a Fault."""
    rule: str | None = None
    """The verification rule that the reply broke."""
    skip_reason: str | None = None
    follows_other_target: bool = False
    """The previous attempt went to a different target."""
    is_first_choice: bool = True
    provider: str = ""
    model: str = ""
    """The model that was requested from the upstream."""
    model_version: str | None = None
    """The model name in the reply. This is the only field whose text comes from the upstream."""


class Decision(Struct, frozen=True, kw_only=True):
    outcome: Verified | DecisionError
    trail: Sequence[Attempt] = ()
    """Every target that was tried or skipped, in order."""
    upstream: str = ""
    """The name of the upstream that answered."""
    upstream_dialect: str = ""
    target: str = ""
    truncated: bool = False
    cache: str = ""
    """hit, miss, shared or bypass."""
    escalations: Sequence[tuple[str, int]] = ()
    """The outcome (answered, failed or not_allowed) and the question count of each escalation."""
    initial: "Decision | None" = None
    """If any question was escalated, the decision before that."""
    is_provisional: bool = False
    """An answer lacks a map for its model version, which automatic calibration may soon have."""

    @property
    def cost(self) -> float | None:
        return sum_costs(self.trail)

    @property
    def error_code(self) -> str | None:
        return self.outcome.code if isinstance(self.outcome, DecisionError) else None


Decide = Callable[[Context, Request], Awaitable[Decision]]


def sum_costs(trail: Sequence[Attempt]) -> float | None:
    """Return the total cost in dollars, or None if no attempt has a cost."""
    total = None
    for attempt in trail:
        if attempt.cost is not None:
            total = attempt.cost + (total or 0)
    return total


def build_cancelled_error() -> DecisionError:
    return DecisionError("cancelled", "The client disconnected.")

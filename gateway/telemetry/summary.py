"""The record of one HTTP request. It holds no key and no content, so all of it can be logged."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from ..core.interface import Attempt, Decision, sum_costs

_MAX_LOGGED_STEPS = 8
_UNQUOTED_PATTERN = re.compile(r"[A-Za-z0-9._:/@+,-]+")


class RequestSummary(Struct, kw_only=True, gc=False):
    id: str
    dialect: str
    started: float
    upload_seconds: float = 0.0
    seconds: float = 0.0
    key: str = ""
    alias: str = ""
    status: int = 0
    error: str = ""
    trail: Sequence[Attempt] = ()
    cache: Sequence[str] = ()
    """The result of each cache lookup."""
    escalations: Sequence[tuple[str, int]] = ()
    states: Mapping[str, int] | None = None
    """For a batch, how many states had each outcome: ok, or an error's code."""

    def add_decision(self, decision: Decision) -> None:
        self.trail, self.escalations = decision.trail, decision.escalations
        if decision.cache:
            self.cache = (decision.cache,)

    def add_batch(self, decisions: Sequence[Decision]) -> None:
        self.trail = [attempt for decision in decisions for attempt in decision.trail]
        self.escalations = [escalation for decision in decisions for escalation in decision.escalations]
        self.cache = [decision.cache for decision in decisions if decision.cache]

    def count_states(self, outcomes: Sequence[str]) -> None:
        self.states = states = Counter(outcomes)
        if "ok" not in states:
            ((self.error, _),) = states.most_common(1)

    @property
    def attempt_count(self) -> int:
        return sum([attempt.skip_reason is None for attempt in self.trail])

    @property
    def cache_result(self) -> str:
        return self.cache[0] if len(set(self.cache)) == 1 else "partial"

    @property
    def overhead(self) -> float | None:
        """Seconds spent in the gateway itself, or None unless the request was a cache hit or one successful call."""
        if self.cache and self.cache_result == "hit":
            return self.seconds - self.upload_seconds
        if len(self.trail) == 1 and self.trail[0].reply_count == 1 and self.status == 200:
            return self.seconds - self.upload_seconds - self.trail[0].upstream_seconds
        return None

    def select_trail_steps(self, max_count: int) -> Sequence[Attempt]:
        """Return the trail or, if it is longer than `max_count`, its first `max_count` unsuccessful steps."""
        if len(self.trail) <= max_count:
            return self.trail
        return [attempt for attempt in self.trail if attempt.outcome != "ok"][:max_count]

    def build_log_fields(self) -> dict[str, str | float]:
        """Return the log fields. Except for `id` and `model`, values are numbers, constants or config names."""
        fields: dict[str, str | float] = {
            "id": self.id,
            "dialect": self.dialect,
            "status": self.status,
            "ms": round(self.seconds * 1000, 1),
        }
        if self.key:
            fields["key"] = self.key
        if self.alias:
            fields["alias"] = self.alias
        if trail := self.trail:
            attempt_count, input_tokens, estimated_cost = 0, 0, 0.0
            versions: dict[str, None] = {}
            for attempt in trail:
                if attempt.model_version is not None:
                    versions[attempt.model_version] = None
                attempt_count += attempt.skip_reason is None
                input_tokens += attempt.input_tokens
                estimated_cost += attempt.estimated_cost
            fields["attempts"] = attempt_count
            fields["trail"] = ",".join(
                map(_format_trail_step, self.select_trail_steps(_MAX_LOGGED_STEPS) or trail[:_MAX_LOGGED_STEPS])
            )
            if versions:
                fields["model"] = ",".join(list(versions)[:_MAX_LOGGED_STEPS])
            fields["tokens"] = input_tokens
            if (cost := sum_costs(trail)) is not None:
                fields["usd"] = round(cost, 9)
            if estimated_cost:
                fields["estimated_usd"] = round(estimated_cost, 9)
        if self.states:
            fields["states"] = ",".join(f"{outcome}:{count}" for outcome, count in self.states.items())
        if self.cache:
            fields["cache"] = self.cache_result
        if self.error:
            fields["error"] = self.error
        return fields


def quote_log_value(text: str) -> str:
    """Make untrusted `text` safe for the text log: encode it as a JSON string unless it needs no quoting."""
    return text if _UNQUOTED_PATTERN.fullmatch(text) else json.dumps(text)


def _format_trail_step(attempt: Attempt) -> str:
    if attempt.skip_reason:
        return f"{attempt.target}:skipped:{attempt.skip_reason}"
    return f"{attempt.target}:{attempt.rule or attempt.outcome}"

"""Finds the model version with which each target last answered."""

import time
from typing import TYPE_CHECKING

from .rollups import DAY

if TYPE_CHECKING:
    from .database import JournalDatabase

_LOOKBACK_SECONDS = 30 * DAY


def read_latest_models(database: "JournalDatabase") -> dict[str, str]:
    """Return the version of each target that answered in the last 30 days. Raises StoreUnavailableError."""
    rollups = database.iter_rollups("attempts", DAY, time.time() - _LOOKBACK_SECONDS)
    answers = sorted((rollup.last_timestamp, series.subject, series.model) for series, rollup in rollups)
    return {target: model for _, target, model in answers if model}

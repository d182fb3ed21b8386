"""The handler of `DELETE /v1/journal`."""

from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

import anyio
import anyio.to_thread
import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ...decision.errors import DecisionError
from ..core.caller import Caller
from ..journal.subjects import ErasureResult, ErasureSubjects, parse_subjects
from ..pipeline.pipeline import Pipeline
from ..runtime.worker_thread import PerLoopLimiter
from ..stores.connection import StoreUnavailableError

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase

QUERY_PARAMETERS = {
    "user": "An end user, as `x-probity-user` named them. It can be repeated.",
    "request_id": "A request id, in place of `user`. It can be repeated.",
    "key": "For an admin key, the caller key whose entries are deleted. The default is every key.",
}

_ERASURE_LIMITER = PerLoopLimiter(1)


async def delete_journal_entries(pipeline: Pipeline, caller: Caller, request: Request) -> Response:
    """Raises DecisionError. A call counts as one request toward the key's rate, and a budget does not apply."""
    subjects, key = _parse_query(request.scope["query_string"])
    if not caller.is_admin:
        if key not in (None, caller.name):
            raise DecisionError("forbidden", "A key without admin: true can delete only its own entries.")
        key = caller.name
    if not (journal := pipeline.services.journal):
        raise DecisionError("journal_disabled", "This gateway keeps no journal, so nothing was deleted.", final=True)
    if caller.requests_per_minute:
        await pipeline.services.rate_limiter.admit(caller.name, caller.requests_per_minute, 1)
    result = await anyio.to_thread.run_sync(
        partial(_erase_entries, journal.database, subjects, key), limiter=_ERASURE_LIMITER.get()
    )
    return Response(msgspec.json.encode(result), media_type="application/json")


def _parse_query(query: bytes) -> tuple[ErasureSubjects, str | None]:
    # Latin-1 preserves each byte, so an id is decoded as its header was.
    parameters = parse_qs(query.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    keys = parameters.get("key", [])
    if parameters.keys() - QUERY_PARAMETERS or len(keys) > 1 or not all(key and key.isprintable() for key in keys):
        raise DecisionError("invalid_request", "The query takes user or request_id, and at most one key name as key.")
    ids = ([value.encode("latin-1") for value in parameters.get(name, ())] for name in ("user", "request_id"))
    try:
        return parse_subjects(*ids), keys[0] if keys else None
    except ValueError as error:
        raise DecisionError("invalid_request", str(error)) from None


def _erase_entries(database: "JournalDatabase", subjects: ErasureSubjects, key: str | None) -> ErasureResult:
    from ..journal.erasure import IncompleteErasureError, erase_entries  # deferred, since it imports SQLAlchemy

    try:
        return erase_entries(database, subjects, key)
    except IncompleteErasureError as error:
        message = str(error)
    except StoreUnavailableError:
        message = "The journal is unavailable, so the deletion is incomplete. Repeat it."
    raise DecisionError("journal_unavailable", message, retry_after=5)

"""Finds the request ids that could be confused with others after a conversion to a number."""

from collections.abc import Iterator

import sqlalchemy as sql

from .database import JournalDatabase
from .tables import ENTRIES

_MAX_EXACT_DIGIT_COUNT = 15
_READ_BATCH_ROW_COUNT = 2000


def iter_numeric_ids(database: JournalDatabase, key: str | None, *, include_short_integers: bool) -> Iterator[str]:
    """Yield a superset of the decimal ids, with repeats. A short integer has up to 15 digits and no leading zero.

    It reads only the range of the id index that starts with a digit. Raises StoreUnavailableError.
    """
    request_id = ENTRIES.c.request_id
    query = sql.select(request_id).where(request_id >= "0", request_id < "a")
    if not include_short_integers:
        is_long = sql.func.length(request_id) > _MAX_EXACT_DIGIT_COUNT
        query = query.where(sql.or_(request_id < "1", request_id.contains("."), is_long))
    if key is not None:
        query = query.where(ENTRIES.c.key == key)
    with database.open_connection() as connection:
        yield from connection.execution_options(yield_per=_READ_BATCH_ROW_COUNT).scalars(query)

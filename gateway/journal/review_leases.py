"""SQL for Review's leases. The caller owns the connection, and holds the journal's write lock for any change."""

from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sql
from msgspec import Struct

from .calibration_store import build_clock
from .entry import EntryKey
from .tables import REVIEW_LEASES

LEASE_SECONDS = 600
SKIP_SECONDS = 86400

_RETENTION_SECONDS = 86400  # after its expiry, so that a late label or undo works unless another reviewer has the item
_COLUMNS = REVIEW_LEASES.c

LeaseState = Literal["open", "skipped", "labelled"]
DecisionKey = tuple[EntryKey, int]
"""An entry, and the index of one of its questions."""


class Lease(Struct, frozen=True, kw_only=True):
    """Stored as JSON. `source` never leaves the server."""

    token: str
    entry: EntryKey
    question_index: int
    source: Literal["audit", "uncertainty"]
    state: LeaseState = "open"
    preceding_draws: Sequence[DecisionKey] = ()
    """The decisions that an audit drew first, but that had a label or a lease."""
    stored_option_index: int | None = None
    """The label that this lease stored, which an undo removes."""


_decode_lease = msgspec.json.Decoder(Lease).decode


def read_lease(connection: sql.Connection, token: str) -> Lease | None:
    text = connection.scalar(sql.select(_COLUMNS.lease).where(_COLUMNS.token == token))
    return _decode_lease(text) if text else None


def list_unexpired_leases(connection: sql.Connection, timestamps: Collection[int]) -> list[Lease]:
    query = sql.select(_COLUMNS.lease).where(_COLUMNS.at.in_(timestamps), _COLUMNS.expires_at > build_clock(connection))
    return list(map(_decode_lease, connection.scalars(query)))


def store_lease(connection: sql.Connection, lease: Lease) -> None:
    """Store `lease` with a new expiry, in place of any earlier lease of its decision."""
    now = connection.execute(sql.select(build_clock(connection))).scalar_one()
    connection.execute(REVIEW_LEASES.delete().where(_COLUMNS.expires_at < now - _RETENTION_SECONDS))
    for text in connection.scalars(sql.select(_COLUMNS.lease).where(_COLUMNS.at == lease.entry.timestamp)).all():
        other = _decode_lease(text)
        if (other.entry, other.question_index) == (lease.entry, lease.question_index):
            delete_lease(connection, other.token)
    expires_at = now + (SKIP_SECONDS if lease.state == "skipped" else LEASE_SECONDS)
    row = {"token": lease.token, "at": lease.entry.timestamp, "expires_at": expires_at}
    connection.execute(REVIEW_LEASES.insert(), row | {"lease": msgspec.json.encode(lease).decode()})


def delete_lease(connection: sql.Connection, token: str) -> None:
    connection.execute(REVIEW_LEASES.delete().where(_COLUMNS.token == token))

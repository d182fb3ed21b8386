"""SQL for automatic calibration's state: one row for each alias and reference, with its maps and its fit's lease.

Every method of `CalibrationStore` raises StoreUnavailableError if the database fails.
"""

import hashlib
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Protocol

import msgspec
import sqlalchemy as sql

from ...decision.calibration.file import read_calibration
from ...decision.calibration.format import Calibration
from ..routing.calibration_state import CalibrationProgress
from .tables import CALIBRATIONS, SAMPLES

LEASE_SECONDS = 10

_COLUMNS = CALIBRATIONS.c


class ConnectionOpener(Protocol):
    def __call__(self, *, writes: bool = False) -> AbstractContextManager[sql.Connection]: ...


class CalibrationKey(NamedTuple):
    """Each reference has its own row, so maps are never applied to another, and are restored if it is restored."""

    alias: str
    reference_target: str


class CalibrationHeader(NamedTuple):
    revision: int
    """Incremented by each change of the progress or the maps."""
    maps_digest: str
    """Empty if no maps are stored."""
    last_sequence: int
    """The sequence number of the alias's newest sample."""
    now: float
    """The database's clock, which all replicas share."""


class CalibrationStore:
    def __init__(self, open_connection: ConnectionOpener) -> None:
        self._open_connection = open_connection

    def read_headers(self, aliases: Collection[str]) -> dict[CalibrationKey, CalibrationHeader]:
        last_sequence = sql.select(sql.func.max(SAMPLES.c.sequence)).where(SAMPLES.c.alias == _COLUMNS.alias)
        columns = _COLUMNS.revision, _COLUMNS.maps_digest, sql.func.coalesce(last_sequence.scalar_subquery(), 0)
        with self._open_connection() as connection:
            query = sql.select(_COLUMNS.alias, _COLUMNS.reference, *columns, build_clock(connection))
            rows = connection.execute(query.where(_COLUMNS.alias.in_(aliases)))
            return {CalibrationKey(*row[:2]): CalibrationHeader(*row[2:]) for row in rows}

    def list_keys(self) -> list[CalibrationKey]:
        with self._open_connection() as connection:
            return list(map(CalibrationKey._make, connection.execute(sql.select(_COLUMNS.alias, _COLUMNS.reference))))

    def is_migrated(self) -> bool:
        """Return False for a journal that only an earlier release has written. Only a write migrates it."""
        with self._open_connection() as connection:
            return sql.inspect(connection).has_table(CALIBRATIONS.name)

    def read_progress(self, key: CalibrationKey) -> CalibrationProgress:
        with self._open_connection() as connection:
            return _read_progress(connection, key)

    def read_maps(self, key: CalibrationKey) -> Calibration | None:
        """Return None if no maps are stored. Raises ValueError if they are damaged."""
        with self._open_connection() as connection:
            query = sql.select(_convert_to_bytes(connection, _COLUMNS.maps), _COLUMNS.maps_digest).where(_is_row(key))
            row = connection.execute(query).first()
        if not (row and row.maps_digest):
            return None
        if _compute_digest(row[0]) != row.maps_digest:
            raise ValueError("the stored maps do not match maps_digest")
        return read_calibration(row[0])

    def create(self, key: CalibrationKey) -> None:
        """Insert an empty row, unless another worker has."""
        row = {"alias": key.alias, "reference": key.reference_target, "revision": 0, "progress": "{}"}
        row |= {"maps": "", "maps_digest": "", "lease_holder": "", "lease_expires_at": 0}
        with self._open_connection(writes=True) as connection, suppress(sql.exc.IntegrityError):
            connection.execute(CALIBRATIONS.insert(), row)
            connection.commit()

    def update(
        self,
        key: CalibrationKey,
        change_progress: Callable[[CalibrationProgress, float], CalibrationProgress],
        *,
        maps: Calibration | None = None,
        lease_holder: str | None = None,
    ) -> bool:
        """Under the row's lock, call `change_progress` with the progress and the database's time, and store its result.

        With `lease_holder`, return False and store nothing if another holder has taken the lease.
        """
        statement = CALIBRATIONS.update().where(_is_row(key))
        lock_statement = statement.where(_COLUMNS.lease_holder == lease_holder) if lease_holder else statement
        with self._open_connection(writes=True) as connection:
            if not connection.execute(lock_statement.values(revision=_COLUMNS.revision + 1)).rowcount:
                return False
            now = connection.execute(sql.select(build_clock(connection))).scalar_one()
            values = {"progress": msgspec.json.encode(change_progress(_read_progress(connection, key), now)).decode()}
            if maps:
                text = msgspec.json.encode(maps)
                values |= {"maps": text.decode(), "maps_digest": _compute_digest(text)}
            connection.execute(statement.values(values))
            connection.commit()
        return True

    def acquire_lease(self, key: CalibrationKey, holder: str) -> bool:
        """Take or renew the lease for `LEASE_SECONDS`. Return False if another holder has it."""
        with self._open_connection(writes=True) as connection:
            now = build_clock(connection)
            # An expiry that is too far ahead was written before the clock stepped back.
            is_expired = ~_COLUMNS.lease_expires_at.between(now, now + 2 * LEASE_SECONDS)
            statement = CALIBRATIONS.update().where(_is_row(key), (_COLUMNS.lease_holder == holder) | is_expired)
            result = connection.execute(statement.values(lease_holder=holder, lease_expires_at=now + LEASE_SECONDS))
            connection.commit()
            return bool(result.rowcount)

    def revoke_lease(self, key: CalibrationKey) -> None:
        """Take the lease from a running fit, which then cannot store its result. The lease still expires on time."""
        with self._open_connection(writes=True) as connection:
            connection.execute(CALIBRATIONS.update().where(_is_row(key)).values(lease_holder="(revoked)"))
            connection.commit()

    def release_lease(self, key: CalibrationKey, holder: str) -> None:
        with self._open_connection(writes=True) as connection:
            statement = CALIBRATIONS.update().where(_is_row(key), _COLUMNS.lease_holder == holder)
            connection.execute(statement.values(lease_holder="", lease_expires_at=0))
            connection.commit()


def _is_row(key: CalibrationKey) -> sql.ColumnElement[bool]:
    return (_COLUMNS.alias == key.alias) & (_COLUMNS.reference == key.reference_target)


def build_clock(connection: sql.Connection) -> sql.ColumnElement[float]:
    """Return Unix time as an SQL expression. SQLite is on this machine, so its clock is the process's."""
    if connection.dialect.name == "sqlite":
        return sql.literal(time.time(), sql.Double)
    return sql.cast(sql.extract("epoch", sql.func.clock_timestamp()), sql.Double)


def _convert_to_bytes(connection: sql.Connection, column: sql.Column[str]) -> sql.ColumnElement[bytes]:
    """SQLite's driver would raise a database error for damaged text that is not UTF-8."""
    if connection.dialect.name == "sqlite":
        return sql.cast(column, sql.LargeBinary)
    return sql.func.convert_to(column, sql.literal_column("'UTF8'"), type_=sql.LargeBinary)


def _read_progress(connection: sql.Connection, key: CalibrationKey) -> CalibrationProgress:
    """Damaged progress is read as empty, so the samples are counted again."""
    text = connection.scalar(sql.select(_convert_to_bytes(connection, _COLUMNS.progress)).where(_is_row(key)))
    try:
        return msgspec.json.decode(text or b"{}", type=CalibrationProgress)
    except ValueError:
        return CalibrationProgress()


def _compute_digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()

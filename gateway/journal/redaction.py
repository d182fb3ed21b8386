"""Removes erased data from the rows that copy it: answer rollups, automatic calibration and review leases."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

import msgspec
import sqlalchemy as sql
from msgspec import structs

from ...decision.calibration.format import Calibration, GroupMap
from ...decision.groups import GroupKey, normalize_name
from ..routing.calibration_state import CalibrationProgress, GroupProgress, VersionProgress
from .answer_statistics import OTHER
from .calibration_store import CalibrationStore
from .entry import EntryKey
from .group_totals import GroupTotal
from .private_terms import PrivateTerms, iter_answer_rollups
from .recurrence import RecurrenceTracker
from .review_leases import Lease
from .rollup_table import rewrite_rollup
from .rollups import Rollup
from .tables import META, REVIEW_LEASES
from .usage import adjust_usage


def redact_leases(connection: sql.Connection, entries: Collection[EntryKey]) -> None:
    """Remove `entries`, which have request ids, from every lease's draws. The caller holds the write lock."""
    for text in connection.scalars(sql.select(REVIEW_LEASES.c.lease)).all():
        lease = msgspec.json.decode(text, type=Lease)
        draws = [draw for draw in lease.preceding_draws if draw[0] not in entries]
        if len(draws) < len(lease.preceding_draws):
            redacted_text = msgspec.json.encode(structs.replace(lease, preceding_draws=draws)).decode()
            connection.execute(
                REVIEW_LEASES.update().where(REVIEW_LEASES.c.token == lease.token), {"lease": redacted_text}
            )


def find_rollups_to_redact(connection: sql.Connection, terms: PrivateTerms) -> list[int]:
    """Return the digests of the rollups that contain one of `terms`. This needs no lock."""
    rollups = iter_answer_rollups(connection) if any(terms) else ()
    return [digest for digest, _, _, rollup in rollups if any(_is_private(total, terms) for total in rollup.groups)]


def redact_rollups(connection: sql.Connection, digests: Collection[int], terms: PrivateTerms) -> None:
    """The caller holds the write lock."""
    byte_deltas, tracker = Counter[str](), RecurrenceTracker()
    for digest in digests:
        byte_deltas.update(rewrite_rollup(connection, digest, partial(_redact_rollup, terms), tracker))
    adjust_usage(connection, byte_deltas)
    connection.execute(META.update().values(bytes=META.c.bytes + byte_deltas.total()))


def _is_private(total: GroupTotal, terms: PrivateTerms) -> bool:
    labels = total.statistics.top_counts
    return terms.contains_key(total.key) or total.name in terms.names or not terms.options.isdisjoint(labels)


def _redact_rollup(terms: PrivateTerms, rollup: Rollup) -> None:
    """Delete the totals of a private wording. Any other total can include other users' answers, so it is pooled."""
    rollup.groups = [total for total in rollup.groups if total.key.level == "name" or not terms.contains_key(total.key)]
    for total in rollup.groups:
        if terms.contains_key(total.key):
            total.key = GroupKey("type", total.key.type, total.key.level_count)
        if total.name in terms.names:
            total.name = ""
        counts = total.statistics.top_counts
        for label in terms.options & counts.keys():
            answer_count = counts.pop(label)
            counts[OTHER] = counts.get(OTHER, 0) + answer_count


def redact_calibrations(store: CalibrationStore, aliases: Collection[str], terms: PrivateTerms) -> None:
    """Remove `terms` from the maps and pair counts of every alias. `aliases` are those that lost an entry."""
    for key in store.list_keys() if any(terms) else ():
        if key.alias in aliases and (terms.names or terms.options):
            store.revoke_lease(key)  # a running fit may have read the erased samples
        redacted_maps: Calibration | None = None
        with suppress(ValueError):  # a worker replaces damaged maps
            if calibration := store.read_maps(key):
                maps = _redact_maps(calibration.maps, terms)
                redacted_maps = None if maps == list(calibration.maps) else structs.replace(calibration, maps=maps)
        store.update(key, partial(_redact_progress, terms), maps=redacted_maps)


def _redact_maps(maps: Iterable[GroupMap], terms: PrivateTerms) -> list[GroupMap]:
    """A map of a private wording stays, since it has only the digest, and may be from entries that have expired."""
    return [
        structs.replace(group_map, name=None) if normalize_name(group_map.name or "") in terms.names else group_map
        for group_map in maps
        if not (group_map.group.level == "name" and terms.contains_key(group_map.group))
        and terms.options.isdisjoint(group_map.transform.options.by_name if group_map.transform.options else ())
    ]


def _redact_progress(terms: PrivateTerms, progress: CalibrationProgress, _now: float) -> CalibrationProgress:
    targets = [
        structs.replace(target, versions=[_redact_version(version, terms) for version in target.versions])
        for target in progress.targets
    ]
    return structs.replace(progress, targets=targets, erasure_count=progress.erasure_count + 1)


def _redact_version(version: VersionProgress, terms: PrivateTerms) -> VersionProgress:
    def redact_groups(groups: Iterable[GroupProgress]) -> list[GroupProgress]:
        return [
            structs.replace(group, name=None) if group.name in terms.names else group
            for group in groups
            if not terms.contains_key(group.key)
        ]

    counts = [item for item in version.read_question_counts().items() if not any(map(terms.contains_key, item[0]))]
    return structs.replace(
        version,
        groups=redact_groups(version.groups),
        recurring=redact_groups(version.recurring),
        question_counts=msgspec.Raw(msgspec.json.encode(counts)),
    )

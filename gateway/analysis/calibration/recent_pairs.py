"""Reads the newest pairs of each question group from the journal, and removes older ones from the sample index.

The index therefore stays proportional to the number of groups, and a frequent group never displaces a rare one.
"""

from collections import Counter

from ....decision.groups import GroupKey, find_group
from ...journal.calibration_store import CalibrationKey
from ...journal.database import JournalDatabase
from ...journal.entry import JournalEntry
from ...routing.calibration_state import CalibrationProgress
from .pair_counting import Versions, find_entry_pairs
from .retention_filter import create_retention_filter
from .samples import CalibrationSamples

RECENT_PAIR_COUNT = 2000
"""For each group. Estimates an action rate to within about two percentage points."""


def collect_recent_pairs(
    database: JournalDatabase, key: CalibrationKey, progress: CalibrationProgress
) -> dict[str, CalibrationSamples]:
    """Return each target's samples, from its current model versions only, up to `progress.counted_sequence`."""
    index, is_representative = database.samples, create_retention_filter(database)
    selector = _RecentPairSelector(key.reference_target, progress)
    page = index.read_page_before(key.alias, progress.counted_sequence + 1)
    while page.sequences:
        retained = {
            sequence
            for entry, sequences in page.entries
            if is_representative(entry) and selector.add_entry(entry)
            for sequence in sequences.values()
        }
        index.delete(set(page.sequences) - retained)
        page = index.read_page_before(key.alias, page.sequences[-1])
    return selector.samples_by_target


class _RecentPairSelector:
    def __init__(self, reference_target: str, progress: CalibrationProgress) -> None:
        self._reference_target = reference_target
        self._current_versions = {
            target.target: (target.current.reference_model, target.current.model)
            for target in progress.targets
            if target.current
        }
        self.samples_by_target = {
            target: CalibrationSamples(reference_target, [target]) for target in self._current_versions
        }
        self._groups = {
            (target.target, (version.reference_model, version.model)): {
                group.key for group in (*version.groups, *version.recurring)
            }
            for target in progress.targets
            for version in target.versions
        }
        self._pair_counts = Counter[tuple[str, Versions, GroupKey]]()
        self._retained_entries: set[tuple[int, str, int | None]] = set()

    def add_entry(self, entry: JournalEntry) -> bool:
        """Return whether `entry` has a recent pair of any counted version. Entries must arrive newest first."""
        identity = entry.timestamp, entry.request_id, entry.batch_index
        if identity in self._retained_entries:  # its samples span two pages
            return True
        for target, (versions, question_keys) in find_entry_pairs(entry, self._reference_target).items():
            if (groups := self._groups.get((target, versions))) is None:
                continue
            counted_keys = [(target, versions, find_group(keys, groups)) for keys in question_keys]
            if any(self._pair_counts[key] < RECENT_PAIR_COUNT for key in counted_keys):
                self._pair_counts.update(counted_keys)
                self._retained_entries.add(identity)
                if versions == self._current_versions[target]:
                    self.samples_by_target[target].add_entry(entry)
        return identity in self._retained_entries

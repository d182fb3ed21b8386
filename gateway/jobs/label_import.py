"""Imports a file's labels into the journal in two passes: the first checks every row, and the second writes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from ...decision.errors import truncate_text
from ..datasets.dataset import InputError
from ..datasets.label_file import LabelRow
from ..datasets.numeric_ids import NumericIdConversions, is_formatted_number
from ..journal.database import JournalDatabase
from ..journal.label_items import LabelEffect, LabelFailure, LabelItem, LabelResolution
from ..journal.label_store import resolve_labels, store_labels
from ..journal.numeric_ids import iter_numeric_ids
from .label_staging import LabelStaging, StagedLabel

_CHUNK_LABEL_COUNT = 500
_PAUSE_RATIO = 0.5
"""The pause after a transaction, relative to its duration. SQLite's lock is not fair, so other writers need it."""
_MAX_LISTED_ERROR_COUNT = 10
_EXPORT_HINT = "Export the id column as text, or use JSONL with quoted ids."
_OPTION_HINTS = {"index_required": " Name its column with --index.", "ambiguous_key": " Pass --key."}

_Item = TypeVar("_Item")


class LabelImport:
    """Every method raises StoreUnavailableError if the journal fails. `key` selects the entries of one key."""

    def __init__(self, database: JournalDatabase, staging: LabelStaging, key: str | None) -> None:
        self._database, self._staging, self._key = database, staging, key
        self._conversions = NumericIdConversions()
        self._has_batch_index_zero = False
        self.row_count = self.blank_row_count = 0
        self.effect_counts = Counter[LabelEffect]()

    def check_rows(self, rows: Iterable[LabelRow], file_name: str) -> None:
        """Stage `rows`, and mark those to skip. Raises InputError if the file as a whole may be misread."""
        for labels in _split_into_chunks(self._iter_labels(rows)):
            items = [LabelItem(label.request_id, {label.question: label.label}, label.batch_index) for label in labels]
            self._staging.add_labels(map(_add_resolution, labels, resolve_labels(self._database, items, self._key)))
        if self._conversions.are_possible:
            self._staging.skip_altered_ids(
                self._iter_converted_ids(),
                f"A spreadsheet may have changed the journal's id %s into this one. {_EXPORT_HINT}",
            )
        self._staging.skip_conflicts("The file has different labels for %s with this id, from line %d to line %d.")
        self._require_valid_values(file_name)

    def store_labels(self) -> None:
        for chunk in _split_into_chunks(self._staging.iter_valid_labels()):
            start_time = time.monotonic()
            results = store_labels(self._database, [item for _, item in chunk], "import", self._key)
            for (row_id, _), result in zip(chunk, results, strict=True):
                if isinstance(result, LabelFailure):  # its entry was deleted after the first pass
                    self._staging.skip_label(row_id, result.problem, result.message)
                else:
                    self.effect_counts.update(result)
            if len(chunk) == _CHUNK_LABEL_COUNT:
                time.sleep(_PAUSE_RATIO * (time.monotonic() - start_time))

    def _iter_labels(self, rows: Iterable[LabelRow]) -> Iterator[StagedLabel]:
        for row in rows:
            self.row_count += 1
            self.blank_row_count += not row.labels
            self._has_batch_index_zero |= row.batch_index == 0
            if not row.is_id_quoted:
                self._conversions.observe_id(row.request_id)
            request_id = _replace_surrogates(row.request_id)
            for question, label in row.labels.items():
                yield StagedLabel(
                    row.line_number,
                    request_id,
                    row.is_id_quoted,
                    row.batch_index,
                    _replace_surrogates(question),
                    _replace_surrogates(label),
                )

    def _iter_converted_ids(self) -> Iterator[tuple[str, str]]:
        include_short_integers = self._conversions.can_change_any_integer
        for original_id in iter_numeric_ids(self._database, self._key, include_short_integers=include_short_integers):
            for converted_id in self._conversions.list_converted_ids(original_id):
                yield converted_id, original_id

    def _require_valid_values(self, file_name: str) -> None:
        """A value out of range suggests a scale that starts at 1, which would shift the values that are in range."""
        errors = list(islice(self._staging.iter_skipped_rows("invalid_label"), _MAX_LISTED_ERROR_COUNT))
        summary = "Nothing was stored. Rows with an invalid label: {invalid_label:,}."
        if not errors and not self._has_batch_index_zero:
            errors = list(islice(self._staging.iter_skipped_rows("unknown_index"), _MAX_LISTED_ERROR_COUNT))
            summary = "Nothing was stored. A batch index counts from 0, and is blank for a request that is not a batch."
        if errors:
            lines = [
                f"{file_name}, line {error.line_number}, id {truncate_text(error.request_id)}: {error.message}"
                for error in errors
            ]
            raise InputError("\n".join([*lines, summary.format(**self._staging.count_skipped_rows())]))


def _add_resolution(label: StagedLabel, resolution: LabelResolution) -> StagedLabel:
    if not isinstance(resolution, LabelFailure):
        change = resolution[0]
        return label._replace(
            entry_timestamp=change.entry.timestamp,
            question_index=change.question_index,
            option_index=change.option_index,
        )
    if not label.request_id:
        return label._replace(problem="missing_id", message="The row has a label, but no id.")
    if resolution.problem == "unknown_id" and is_formatted_number(label.request_id):
        message = f"The journal has no such id, and it appears to be formatted as a number. {_EXPORT_HINT}"
        return label._replace(problem="altered_id", message=message)
    return label._replace(
        problem=resolution.problem, message=resolution.message + _OPTION_HINTS.get(resolution.problem, "")
    )


def _split_into_chunks(items: Iterator[_Item]) -> Iterator[list[_Item]]:
    while chunk := list(islice(items, _CHUNK_LABEL_COUNT)):
        yield chunk


def _replace_surrogates(text: str) -> str:
    """A workbook or a command line can contain a lone surrogate, which SQLite rejects."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()

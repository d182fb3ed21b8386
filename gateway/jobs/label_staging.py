"""Holds a file's labels in a temporary SQLite database, to check all before storing any, in flat memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ..journal.label_items import LabelItem, LabelProblem

ImportProblem = LabelProblem | Literal["missing_id", "altered_id", "conflict"]


class StagedLabel(NamedTuple):
    """One non-blank cell. It has either a problem and its message, or the three fields that follow them."""

    line_number: int
    request_id: str
    is_id_quoted: bool
    batch_index: int | None
    question: str
    label: str
    problem: ImportProblem | None = None
    message: str | None = None
    entry_timestamp: int | None = None
    question_index: int | None = None
    option_index: int | None = None


class SkippedRow(Struct, frozen=True):
    line_number: int = field(name="line")
    request_id: str = field(name="id")
    problem: ImportProblem
    message: str


class LabelStaging:
    """Every method raises sqlite3.Error if the temporary directory is full."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")  # a private file, which is deleted on close or exit
        self._connection.execute(f"CREATE TABLE labels ({', '.join(StagedLabel._fields)})")

    def close(self) -> None:
        self._connection.close()

    def add_labels(self, labels: Iterable[StagedLabel]) -> None:
        placeholders = ", ".join("?" * len(StagedLabel._fields))
        self._connection.executemany(f"INSERT INTO labels VALUES ({placeholders})", labels)

    def skip_altered_ids(self, original_ids: Iterable[tuple[str, str]], message: str) -> None:
        """Skip each unquoted id that is first in a pair of `original_ids`. The second replaces %s in `message`."""
        self._connection.execute("CREATE INDEX labels_by_id ON labels (request_id, is_id_quoted, problem)")
        self._connection.executemany(
            "UPDATE labels SET problem = 'altered_id', message = printf(?, ?) WHERE request_id = ? AND is_id_quoted = 0"
            " AND (SELECT problem FROM labels WHERE request_id = ? AND is_id_quoted = 0) IS NOT 'altered_id'",
            ((message, original_id, request_id, request_id) for request_id, original_id in original_ids),
        )

    def skip_conflicts(self, message: str) -> None:
        """Skip all the labels of a question that has different ones.

        The question, and the first and last lines that label it, replace %s, %d and %d in `message`.
        """
        self._connection.execute(
            "UPDATE labels SET problem = 'conflict', message = printf(?, question, first_line, last_line) FROM ("
            " SELECT rowid AS label_id, min(option_index) OVER same != max(option_index) OVER same AS is_conflict,"
            " min(line_number) OVER same AS first_line, max(line_number) OVER same AS last_line"
            " FROM labels WHERE problem IS NULL"
            " WINDOW same AS (PARTITION BY entry_timestamp, request_id, batch_index, question_index)"
            ") WHERE is_conflict AND labels.rowid = label_id",
            [message],
        )

    def iter_valid_labels(self) -> Iterator[tuple[int, LabelItem]]:
        """Yield each label's row id and item, in the order of the entries, so that a transaction writes few pages."""
        for row_id, request_id, batch_index, question, label in self._connection.execute(
            "SELECT rowid, request_id, batch_index, question, label FROM labels"
            " WHERE problem IS NULL ORDER BY entry_timestamp"
        ):
            yield row_id, LabelItem(request_id, {question: label}, batch_index)

    def skip_label(self, row_id: int, problem: ImportProblem, message: str) -> None:
        self._connection.execute(
            "UPDATE labels SET problem = ?, message = ? WHERE rowid = ?", (problem, message, row_id)
        )

    def count_skipped_rows(self) -> dict[ImportProblem, int]:
        query = "SELECT problem, count(DISTINCT line_number) FROM labels WHERE problem IS NOT NULL GROUP BY problem"
        return dict(self._connection.execute(query))

    def iter_skipped_rows(self, problem: ImportProblem | None = None) -> Iterator[SkippedRow]:
        """Yield each row once for each of its problems, or only for `problem`, in file order."""
        for values in self._connection.execute(
            "SELECT line_number, request_id, problem, min(message) FROM labels WHERE problem = coalesce(?, problem)"
            " GROUP BY line_number, problem ORDER BY line_number",
            [problem],
        ):
            yield SkippedRow(*values)

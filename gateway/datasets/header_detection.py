"""Selects a table's delimiter, sheet and header row: those under which the columns that the user named appear."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ...decision.errors import truncate_text
from ...decision.names import format_names, normalize_text
from .dataset import DatasetRow, InputError
from .grid import Grid

_MAX_SEARCHED_ROWS = 50


class HeaderCandidate(NamedTuple):
    grid: Grid
    row: DatasetRow
    matched_column_count: int
    """The number of required columns in `row`."""
    column_count: int
    """The number of non-empty cells in `row`."""


def normalize_column_name(name: str) -> str:
    return normalize_text(name.replace("_", " "))


def find_header(grids: Sequence[Grid], name: str, required_columns: Sequence[str]) -> HeaderCandidate:
    """Return the best row that has all `required_columns`. Raises InputError, which calls the file `name`."""
    required_keys = set(map(normalize_column_name, required_columns))
    errors: list[InputError] = []
    candidates = [candidate for grid in grids if (candidate := _find_best_candidate(grid, required_keys, errors))]
    best_candidate = max(candidates, key=_rank_candidate, default=None)
    if best_candidate and best_candidate.matched_column_count == len(required_keys):
        sheets = [
            candidate.grid.sheet
            for candidate in candidates
            if candidate.matched_column_count == len(required_keys) and candidate.grid.sheet
        ]
        if len(sheets) > 1:
            raise InputError(
                f"{name} has these columns on several sheets: {format_names(sheets)}. Choose one with --sheet."
            )
        return best_candidate
    if errors and (not best_candidate or len(errors) == len(grids)):
        raise errors[-1]
    if not best_candidate:
        raise InputError(f"{name} is empty.")
    if "\0" in "".join(best_candidate.row.cells):
        raise InputError(
            f"{name} contains NUL characters, so it may be UTF-16. Save it as CSV UTF-8, or pass --encoding."
        )
    present_keys = set(map(normalize_column_name, best_candidate.row.cells))
    missing_column = next(column for column in required_columns if normalize_column_name(column) not in present_keys)
    columns = format_names(filter(None, map(str.strip, best_candidate.row.cells)))
    raise InputError(f"{name} has no column {truncate_text(missing_column)!r}. Detected columns: {columns}.")


def _rank_candidate(candidate: HeaderCandidate) -> tuple[int, int, int]:
    """Return a sort key. The last element prefers the grid that leaves less text with leading spaces."""
    unstripped_length = sum(len(cell) for cell in candidate.row.cells if cell.startswith(" "))
    return candidate.matched_column_count, candidate.column_count, -unstripped_length


def _find_best_candidate(grid: Grid, required_keys: set[str], errors: list[InputError]) -> HeaderCandidate | None:
    """Search the first non-empty rows of `grid`. A read error ends the search and is appended to `errors`."""
    best, best_rank = None, (-1, False)
    try:
        for row in islice((row for row in grid.iter_rows() if "".join(row.cells).strip()), _MAX_SEARCHED_ROWS):
            keys = list(filter(None, map(normalize_column_name, row.cells)))
            match_count = len(required_keys.intersection(keys))
            # Prefer a row with several cells, because a single cell may be a title that equals a column's name.
            if (rank := (match_count, len(keys) > 1)) > best_rank:
                best, best_rank = HeaderCandidate(grid, row, match_count, len(keys)), rank
    except InputError as error:
        errors.append(error)
    return best

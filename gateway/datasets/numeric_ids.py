"""Models how a spreadsheet or a data frame changes an id that it reads as a number."""

import re
from collections.abc import Callable

_SPREADSHEET_DIGIT_COUNT = 15
_DECIMAL = re.compile(r"\d{1,256}(\.\d+)?", re.ASCII)
_FORMATTED_NUMBER = re.compile(r"\d+([.,]\d+)?e[+-]?\d+|\d+[.,]0+|\d{1,3}([,. '\xa0\u202f]\d{3})+", re.IGNORECASE)


def _strip_zeros(text: str) -> str:
    integer, _, fraction = text.partition(".")
    return f"{int(integer)}.{fraction.rstrip('0')}".rstrip(".")


def _truncate_digits(text: str) -> str:
    text = _strip_zeros(text)
    return text if "." in text else text[:_SPREADSHEET_DIGIT_COUNT].ljust(len(text), "0")


def _round_to_float(text: str) -> str:
    text = _strip_zeros(text)
    return text if "." in text else str(int(float(text)))


def _append_fraction(text: str) -> str:
    text = _strip_zeros(text)
    return text if "." in text else f"{text}.0"


class NumericIdConversions:
    """The lossy conversions that a column of ids may have undergone.

    Each is idempotent, so an id that one would change, such as 007, proves that the column did not undergo it.
    """

    def __init__(self) -> None:
        self._conversions: list[Callable[[str], str]] = [
            _strip_zeros,
            _truncate_digits,
            _round_to_float,
            _append_fraction,
        ]
        self._has_numeric_id = False

    @property
    def are_possible(self) -> bool:
        return self._has_numeric_id and bool(self._conversions)

    @property
    def can_change_any_integer(self) -> bool:
        return _append_fraction in self._conversions

    def observe_id(self, request_id: str) -> None:
        """Rule out the conversions that would have changed `request_id`, which is in the column."""
        if _DECIMAL.fullmatch(request_id):
            self._has_numeric_id = True
            self._conversions = [convert for convert in self._conversions if convert(request_id) == request_id]

    def list_converted_ids(self, request_id: str) -> set[str]:
        """Return the other ids that `request_id` may have become in the column."""
        if not _DECIMAL.fullmatch(request_id):
            return set()
        return {convert(request_id) for convert in self._conversions} - {request_id}


def is_formatted_number(text: str) -> bool:
    """Return whether `text` has the form of 1.2E+15, 1182.0 or 1,182."""
    return bool(_FORMATTED_NUMBER.fullmatch(text))

"""Parquet files. Every other module of this package imports pyarrow, so call `require_pyarrow` before importing one."""

from pathlib import Path

from ..dataset import InputError

PARQUET_EXTENSION = ".parquet"

_MAGIC_NUMBERS = (b"PAR1", b"PARE")
"""The second starts a file with an encrypted footer."""
_PAGE_HEADER_START = b"\x15"


def is_parquet_file(path: Path) -> bool:
    """Detect Parquet by its first bytes, whatever the extension. The text "PAR1" alone may start a CSV header."""
    with path.open("rb") as file:
        head = file.read(8)
    return head.startswith(_MAGIC_NUMBERS) and (head[4:5] == _PAGE_HEADER_START or b"\0" in head)


def require_pyarrow(file_name: object) -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise InputError(
            f"{file_name}: Parquet needs pyarrow. Install Probity with its parquet extra, `probity[parquet]`."
        ) from None

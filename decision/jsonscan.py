"""Measures and transforms JSON text without parsing it into values.

Parsed JSON takes up to 45 times the memory of its text, and a parser holds the GIL until it finishes. These functions
process the bytes one window at a time, so memory use is bounded and other threads can run between windows. For invalid
JSON, the result is unspecified but the running time is the same.
"""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate

_WINDOW_BYTES = 256 * 1024
_MAX_ESCAPE_BYTES = len(rb"\u0000")
_INCREMENT, _DECREMENT = b"\x01", b"\xff"  # 1 and -1, as signed bytes
_BRACKETS_TO_DELTAS = bytes.maketrans(b"[{]}", _INCREMENT * 2 + _DECREMENT * 2)
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_NON_VALUE_START_BYTES = bytes(set(range(256)) - set(b'"[{,'))
_NON_DIGIT_OR_COMMA_BYTES = bytes(set(range(256)) - set(b'"0123456789,'))
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# Matches the escapes that JSON requires. Any other escape encodes a character that could be written literally.
_REQUIRED_ESCAPE = re.compile(rb'\\(?=[bfnrt"]|u00(?:[01]|22|5[cC]))')
_NON_MEDIA_ESCAPE = re.compile(rb"\\(?!/|u00[0-7])")


def iter_windows(text: bytes) -> Iterator[bytes]:
    """Yield consecutive slices of `text` of at most `_WINDOW_BYTES`. No slice ends inside an escape sequence."""
    offset = 0
    while len(text) - offset > _WINDOW_BYTES:
        window = text[offset : offset + _WINDOW_BYTES]
        if (last_backslash := window.rfind(b"\\", -_MAX_ESCAPE_BYTES)) >= 0:
            backslash_count = last_backslash + 1 - len(window[: last_backslash + 1].rstrip(b"\\"))
            window = window[: last_backslash + 1 - backslash_count % 2]
        yield window
        offset += len(window)
    yield text[offset:]


def is_utf8(text: bytes) -> bool:
    try:
        if len(text) <= _WINDOW_BYTES:
            text.decode()
        elif not text.isascii():
            deque(codecs.iterdecode(iter_windows(text), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def measure_depth(text: bytes) -> int:
    """Return the maximum nesting depth of arrays and objects."""
    depth = max_depth = 0
    for deltas in _iter_outside_strings(text, _BRACKETS_TO_DELTAS, _NON_BRACKET_BYTES):
        # A closing bracket followed by an opening bracket cannot raise the maximum.
        # Most deltas are such pairs, so remove them first.
        deltas = deltas.replace(_DECREMENT + _INCREMENT, b"").replace(_DECREMENT + _INCREMENT, b"")
        max_depth = max(max_depth, max(accumulate(memoryview(deltas).cast("b"), initial=depth)))
        depth += 2 * deltas.count(_INCREMENT) - len(deltas)
    return max_depth


def count_values(text: bytes, limit: int) -> int:
    """Count JSON values, stopping once the count exceeds `limit`. An empty array or object counts as two."""
    count = 1
    for starts in _iter_outside_strings(text, None, _NON_VALUE_START_BYTES):
        if (count := count + len(starts)) > limit:
            break
    return count


def exceeds_value_limit(text: bytes, limit: int) -> bool:
    return len(text) >= limit and count_values(text, limit) > limit


def has_long_number(text: bytes, max_digits: int) -> bool:
    """Check for a number of over `max_digits` digits. The time to parse an integer is quadratic in its length."""
    tail = b""
    for filtered in _iter_outside_strings(text, _DIGITS_TO_ZEROS, _NON_DIGIT_OR_COMMA_BYTES):
        if b"0" * (max_digits + 1) in (filtered := tail + filtered):
            return True
        tail = filtered[-max_digits:]
    return False


def count_bytes_outside_ascii_strings(text: bytes) -> int:
    """Count the bytes that are not inside an ASCII-only string.

    Media is always an ASCII string, and ASCII strings are cheap to parse: one emoji can quadruple a string's size.
    """
    total_bytes = piece_bytes = 0
    in_string = is_ascii_string = False
    for window in iter_windows(text):
        # `in` is much faster than `split`, and most windows of media contain no quote.
        for index, piece in enumerate(_mask_escaped_quotes(window).split(b'"') if b'"' in window else [window]):
            if index:
                total_bytes, piece_bytes = total_bytes + (0 if is_ascii_string else piece_bytes), 0
                in_string = is_ascii_string = not in_string
            piece_bytes += len(piece)
            is_ascii_string = (
                is_ascii_string and piece.isascii() and not (b"\\" in piece and _NON_MEDIA_ESCAPE.search(piece))
            )
    return total_bytes + piece_bytes


def quote_json(text: bytes) -> bytes:
    """Encode the compact JSON `text` as a JSON string. Decoding that string also resolves any optional escapes."""
    output = BytesIO()
    output.write(b'"')
    for window in iter_windows(text):
        if b"\\" in window:
            # Optional escapes stay unescaped, so the decoder resolves them. NUL is a safe marker: valid JSON has none.
            marked = _REQUIRED_ESCAPE.sub(b"\0", window.replace(b"\\\\", b"\0\0"))
            output.write(marked.replace(b'"', b'\\"').replace(b"\0", b"\\\\"))
        else:
            output.write(window.replace(b'"', b'\\"'))
    output.write(b'"')
    return output.getvalue()


def _iter_outside_strings(text: bytes, table: bytes | None, deleted_bytes: bytes) -> Iterator[bytes]:
    """For each window, yield the bytes outside strings, without `deleted_bytes` and translated by `table`."""
    open_quote = b""
    for window in iter_windows(text):
        if open_quote and b'"' not in window:
            continue
        filtered_with_quotes = open_quote + _mask_escaped_quotes(window).translate(table, deleted_bytes)
        filtered = filtered_with_quotes.translate(None, b'"')
        open_quote = b'"' * ((len(filtered_with_quotes) - len(filtered)) % 2)
        filtered_with_quotes += open_quote
        are_strings_empty = 2 * filtered_with_quotes.count(b'""') == len(filtered_with_quotes) - len(filtered)
        yield filtered if are_strings_empty else b"".join(filtered_with_quotes.split(b'"')[::2])


def _mask_escaped_quotes(window: bytes) -> bytes:
    return window.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in window else window

"""Decodes and encodes calibration files."""

import re

import msgspec
from msgspec import Struct

from ..jsontext import BOM
from .format import CALIBRATION_VERSION, Calibration
from .migration import migrate_version_1

# A JSON string cannot contain a raw line break, so this never matches inside one.
_NUMBER_ARRAY_PATTERN = re.compile(rb"\[\n([-+.,\de\s]+)\]")


class _VersionHeader(Struct):
    version: int


def read_calibration(text: bytes) -> Calibration:
    """Decode a calibration file. Raises ValueError if `text` is invalid or has an unsupported version."""
    text = text.removeprefix(BOM)
    try:
        version = msgspec.json.decode(text, type=_VersionHeader).version
        if version == CALIBRATION_VERSION:
            return msgspec.json.decode(text, type=Calibration)
        if version == 1:
            return migrate_version_1(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is damaged, or is not a calibration file ({error})") from None
    raise ValueError(f"has version {version}, and this release reads only versions 1 to {CALIBRATION_VERSION}")


def format_calibration(calibration: Calibration) -> bytes:
    """Return the content of a calibration file: indented JSON, with each array of numbers on one line."""
    indented = msgspec.json.format(msgspec.json.encode(calibration))
    return _NUMBER_ARRAY_PATTERN.sub(lambda match: b"[%s]" % b" ".join(match[1].split()), indented) + b"\n"

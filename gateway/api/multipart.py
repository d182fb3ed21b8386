"""Parses the multipart body of TypeSafe's SDKs: the JSON in the part `request`, then one part for each image."""

import logging
from io import BytesIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from ...decision.errors import DecisionError, build_validation_error
from ...dialects.schemas.typesafe import MAX_ASSETS

_MALFORMED_MESSAGE = "The multipart body is malformed or cut short, or has no boundary."
# The parser logs fragments of a malformed body, which are request content. This logger is outside the hierarchy.
_SILENT_LOGGER = logging.Logger("python_multipart", logging.CRITICAL)


def split_multipart(content_type: bytes, body: bytes) -> tuple[bytes, dict[str, bytes]]:
    """Return the JSON text, and the other parts by name."""
    collector = _MultipartCollector()
    try:
        # Not the library's FormParser, whose reference cycles would hold every image until a full collection.
        parser = MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_header_field": collector.on_header,
                "on_header_value": collector.on_header_value,
                "on_part_data": collector.on_data,
                "on_part_end": collector.on_part_end,
                "on_end": collector.on_end,
            },
        )
        parser.logger = _SILENT_LOGGER
        parser.write(body)
    except (FormParserError, KeyError):
        raise DecisionError("invalid_request", _MALFORMED_MESSAGE) from None
    if not collector.is_complete:
        raise DecisionError("invalid_request", _MALFORMED_MESSAGE)
    if "request" not in collector.parts:
        raise build_validation_error(
            ("request",), "the multipart body has no part of this name, which must hold the JSON"
        )
    return collector.parts.pop("request"), collector.parts


class _MultipartCollector:
    """Callbacks for `MultipartParser`. The body is parsed in one call, so no header is split across callbacks."""

    def __init__(self) -> None:
        self.parts: dict[str, bytes] = {}
        self.is_complete = False
        self._header_name = self._part_name = b""
        self._part_data = BytesIO()

    def on_header(self, data: bytes, start: int, end: int) -> None:
        self._header_name = data[start:end].lower()

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        value = data[start:end]
        if self._header_name == b"content-disposition":
            self._part_name = parse_options_header(value)[1][b"name"]
        elif self._header_name == b"content-transfer-encoding" and value.lower() not in (b"binary", b"8bit", b"7bit"):
            raise build_validation_error(
                (), "has a multipart part with a Content-Transfer-Encoding; send the bytes as they are"
            )

    def on_data(self, data: bytes, start: int, end: int) -> None:
        self._part_data.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        name = self._part_name.decode(errors="replace")
        if name in self.parts:
            raise build_validation_error((name,), "two multipart parts have this name")
        if len(self.parts) > MAX_ASSETS:
            raise build_validation_error((), f"has more than {MAX_ASSETS} multipart parts besides request")
        self.parts[name], self._part_name, self._part_data = self._part_data.getvalue(), b"", BytesIO()

    def on_end(self) -> None:
        self.is_complete = True

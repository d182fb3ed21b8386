"""`make fuzz`: fuzzes the body readers with atheris. Any exception other than a rejection of the body is a crash.

An accepted body must be valid for the standard library's JSON parser, and so must its translation for each upstream.
"""

import gzip
import json
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["probity", "python_multipart"]):
    from probity.adapters.presets import PRESETS
    from probity.adapters.serialization import serialize_request
    from probity.decision import jsonscan
    from probity.decision.capabilities import find_capability_mismatch, get_requirements
    from probity.decision.errors import DecisionError, DecompressionError, SizeLimitError
    from probity.decision.jsontext import BOM
    from probity.dialects.reader import RequestReader
    from probity.dialects.registry import DIALECTS, detect_dialect
    from probity.gateway.api.multipart import split_multipart
    from probity.gateway.runtime import compression

from tests.support import wire_formats
from tests.support.images import build_image, build_image_fields

ROUTES = [
    *((DIALECTS[name], None) for name in wire_formats.DIALECTS),
    (DIALECTS["typesafe"], DIALECTS["typesafe"].batch),
]
ENCODINGS = ("json", "multipart", "gzip", "zstd")
DICTIONARY_TOKENS = [
    r"\\u0065",
    r"\\ud83d",
    r"\\\\",
    r"\\\"",
    r"\"state\":",
    r"\"input\":",
    r"\"assets\":",
    "NaN",
    "null",
    "[]",
    "{}",
]
reader = RequestReader()


def reject_constant(constant):
    raise AssertionError(constant)


def parse_strictly(text):
    return json.loads(text.decode(), parse_constant=reject_constant, parse_int=str)


def fuzz_body(data):
    if len(data) < 2:
        return
    (dialect, batch), encoding, body, files = (
        ROUTES[data[0] % len(ROUTES)],
        ENCODINGS[data[1] % len(ENCODINGS)],
        data[2:],
        None,
    )
    with suppress(DecisionError, DecompressionError, SizeLimitError):
        if encoding == "multipart":
            body, files = split_multipart(b"multipart/form-data; boundary=b", body)
        elif encoding != "json":
            body = compression._decompress(body, encoding, 2**16)
        detect_dialect(body)
        requests = reader.read(body, dialect, batch, files).requests
        parse_strictly(body.removeprefix(BOM))
        for name in wire_formats.DIALECTS:
            preset, request = PRESETS[name], requests[0]
            if not find_capability_mismatch(
                preset.capabilities, request, get_requirements(request), native=name == dialect.name, split=False
            ):
                segments = serialize_request(preset.adapter, request, "model", preset.capabilities).segments
                parse_strictly(
                    b"".join(
                        segment if isinstance(segment, bytes) else b"".join(segment.iter_base64_chunks())
                        for segment in segments
                    )
                )


def generate_seeds():
    image = build_image(size=(2, 2))
    for route, (dialect, batch) in enumerate(ROUTES):
        data = [{"content": {"a": [1.5, 'é"\n', {"b": None}]}}] * (dialect.content_field == "state")
        for fields in ({}, build_image_fields(dialect.name, image), *data):
            body = wire_formats.build_request_body(dialect.name, **fields)
            body |= {"states": [body.pop("state")] * 2} if batch else {}
            text = json.dumps(body).encode()
            for encoding, encoded in ((0, text), (2, gzip.compress(text)), (3, compression.zstd.compress(text))):
                yield bytes([route, encoding]) + encoded
    request = json.dumps(
        wire_formats.build_request_body("typesafe", content="<i>", assets={"<i>": {"part": "p"}})
    ).encode()
    part = b'--b\r\ncontent-disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    yield bytes([2, 1]) + part % (b"request", request) + part % (b"p", image) + b"--b--\r\n"


if __name__ == "__main__":
    logging.disable()
    jsonscan._WINDOW_BYTES = 16  # small enough that short inputs cross window boundaries
    with tempfile.TemporaryDirectory() as directory:
        corpus, dictionary_path = Path(directory) / "corpus", Path(directory) / "dictionary"
        corpus.mkdir()
        for number, seed in enumerate(generate_seeds()):
            (corpus / str(number)).write_bytes(seed)
        dictionary_path.write_text("".join(f'"{token}"\n' for token in DICTIONARY_TOKENS))
        atheris.Setup(
            [sys.argv[0], str(corpus), f"-dict={dictionary_path}", "-max_total_time=60", "-timeout=5", *sys.argv[1:]],
            fuzz_body,
        )
        atheris.Fuzz()

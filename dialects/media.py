"""Validates the media in a request. Only an image's header is parsed; pixels are never decoded."""

import io
import mimetypes
import re
from collections.abc import Collection
from typing import Any

import filetype
import imagesize

from ..decision.errors import JsonPath, build_validation_error
from ..decision.jsontext import DataUrl, Document
from ..decision.media import Blob, ImageDetail, Media, MediaKind

_MIME = r"[\w.+-]{1,127}/[\w.+-]{1,127}"
_MIME_TYPE = re.compile(rf"{_MIME}(?:; ?[\w.+=-]{{1,64}}){{0,4}}", re.ASCII)
_DATA_URL = re.compile(rf"data:({_MIME})(?:;[\w.+=%-]{{1,256}}){{0,4}};base64,", re.ASCII | re.IGNORECASE)
_WEB_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_MEASURABLE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TYPES_REQUIRING_SIGNATURE = (*_MEASURABLE_TYPES, "image/jpg", None)
_FILE_TYPES = mimetypes.MimeTypes()  # only Python's built-in table, so results do not depend on the system
_FILE_TYPES.add_type("image/webp", ".webp")
_IMAGE_DETAILS: dict[str, ImageDetail] = {
    "low": "low",
    "medium": "medium",
    "high": "high",
    "original": "original",
    "ultra_high": "original",
}


def build_inline_media(kind: MediaKind, blob: Blob, mime: str | None, path: JsonPath, **media_fields: Any) -> Media:
    """Validate `blob` and return it as Media. Raises DecisionError at `path`.

    An image's signature overrides `mime`, because providers differ on whether they trust the declared type.
    """
    head = _validate_and_read_head(blob, path)
    if mime is not None and not _MIME_TYPE.fullmatch(mime):
        raise build_validation_error(path, "does not have a valid media type")
    if kind != "image":
        mime = mime or filetype.guess_mime(head)
        if mime is None:
            raise build_validation_error(path, "needs a media type")
        return Media(kind, blob, mime, **media_fields)
    if detected := filetype.image_match(head):
        mime = detected.mime.replace("image/apng", "image/png")
    elif mime in _TYPES_REQUIRING_SIGNATURE or not str(mime).startswith("image/"):
        raise build_validation_error(path, "is not an image: its bytes have no known image signature")
    if mime not in _MEASURABLE_TYPES:
        return Media(kind, blob, mime, **media_fields)
    width, height = imagesize.get(io.BytesIO(head), exif_rotation=False)
    if min(width, height) > 0:
        return Media(kind, blob, mime, (width, height), **media_fields)
    if mime == "image/webp" or (mime == "image/jpeg" and len(head) < blob.size):
        # WebP has several header formats, and JPEG metadata can push the dimensions beyond `head`. The upstream
        # validates these images.
        return Media(kind, blob, mime, **media_fields)
    raise build_validation_error(path, "is a corrupt image: its header has no dimensions")


def read_url_media(container: dict[str, Any], key: str, kind: MediaKind, path: JsonPath, **media_fields: Any) -> Media:
    """Read the data URL or http(s) URL in `container[key]`. A data URL is replaced there with a zero-copy view."""
    url = container[key]
    if match := _DATA_URL.match(url):
        blob = Blob(url, match.end())
        container[key] = DataUrl(match[0], blob)
        return build_inline_media(kind, blob, match[1].lower(), (*path, key), **media_fields)
    if not _WEB_URL.fullmatch(url):
        raise build_validation_error((*path, key), "must be a base64 data URL or an http(s) URL")
    return Media(kind, url, infer_mime_type(url, kind), **media_fields)


def read_base64_media(
    container: dict[str, Any], key: str, kind: MediaKind, mime: str | None, path: JsonPath, **media_fields: Any
) -> Media:
    """Read the base64 string in `container[key]`, and replace it there with a zero-copy view."""
    container[key] = blob = Blob(container[key])
    return build_inline_media(kind, blob, mime, (*path, key), **media_fields)


def infer_mime_type(url: str, kind: MediaKind) -> str | None:
    mime, _ = _FILE_TYPES.guess_type("file." + re.split(r"[?#]", url, maxsplit=1)[0].rpartition(".")[2][:8])
    return mime if mime and (kind == "document" or mime.startswith(kind)) else None


def parse_detail(value: object) -> ImageDetail | None:
    """Convert any dialect's image detail or resolution value to an ImageDetail, or None if it has no equivalent."""
    return _IMAGE_DETAILS.get(value) if isinstance(value, str) else None


def compute_text_size(document: Document, media: Collection[Media]) -> int:
    """Return the size of `document` in bytes, excluding the base64 payloads of `media`."""
    size = document.size
    for item in set(media) if media else ():
        if isinstance(item.source, Blob) and isinstance(item.source.payload, str):
            size -= item.source.base64_size
    return size


def _validate_and_read_head(blob: Blob, path: JsonPath) -> bytes:
    """Validate all of the base64 in `blob`, and return its first decoded chunk."""
    if not blob.base64_size:
        raise build_validation_error(path, "is empty")
    if isinstance(blob.payload, bytes):
        return next(blob.iter_raw_chunks())
    chunks = blob.iter_raw_chunks()
    try:
        head = next(chunks)
        is_valid = len(head) + sum(map(len, chunks)) == blob.size
    except ValueError:
        is_valid = False
    if not is_valid:
        raise build_validation_error(path, "is not valid base64 (padded, with no line breaks)")
    return head

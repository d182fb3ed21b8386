"""Writes a state as a list of text, JSON and media items, the format that OpenRouter and Perplexity accept."""

from typing import Any

from ..decision.content import Content, RawContent, get_pieces
from ..decision.errors import DecisionError
from ..decision.media import Media
from ..decision.workload import check_parsable, check_parsed_bytes
from ..dialects.media_parts import can_contain_parts, can_text_contain_parts, is_media_part
from ..dialects.provenance import omit_none_values
from .openai import write_detail
from .plain_text import as_text, serialize_json_segments, to_url

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "x-flac": "flac", "mp4": "m4a"}


def write_items(content: Content) -> list[Any]:
    items: list[Any] = []
    for piece in get_pieces(content):
        segments = [piece] if isinstance(piece, str | Media) else serialize_json_segments(piece)
        if len(segments) == 1 and not isinstance(piece, Media):
            items.append(escape_media_parts(piece))
        else:
            items += (_write_media(segment) if isinstance(segment, Media) else segment for segment in segments)
    return items


def _write_media(media: Media) -> dict[str, Any]:
    match media.kind:
        case "image":
            detail = "high" if media.detail == "original" else write_detail(media)
            return {"type": "image_url", "image_url": omit_none_values(url=to_url(media), detail=detail)}
        case "video":
            return {"type": "video_url", "video_url": {"url": to_url(media)}}
        case "audio":
            subtype = str(media.mime).partition("/")[2]
            audio = {"data": media.source, "format": _AUDIO_FORMATS.get(subtype, subtype)}
            return {"type": "input_audio", "input_audio": audio}
        case "document":
            return {"type": "file", "file": omit_none_values(file_data=to_url(media), filename=media.name)}


def escape_media_parts(value: Any) -> Any:
    """Serialize as text each object in `value` that is shaped like a media part, so the host does not fetch its URL."""

    def visit_value(value: Any) -> Any:
        if is_media_part(value):
            return as_text(value)
        if isinstance(value, dict):
            return {key: visit_value(child) for key, child in value.items()}
        return list(map(visit_value, value)) if isinstance(value, list) else value

    return visit_value(value) if can_contain_parts(value) else value


def escape_raw_media_parts(content: RawContent) -> Any:
    """Apply `escape_media_parts` to raw content. JSON that exceeds the parsing limits is sent entirely as text."""
    if not (content.is_json and can_text_contain_parts(content.text)):
        return content
    try:
        check_parsed_bytes(len(content.text))
        check_parsable(content.text)
        parsed = content.parse()
    except (DecisionError, ValueError):
        return content.as_string()
    return escape_media_parts(parsed)

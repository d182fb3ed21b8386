"""Converts content for upstreams that accept only text and media, and supplies default question text."""

from itertools import groupby
from typing import Any, cast

from msgspec import structs

from ..decision.content import Content, Json, get_pieces
from ..decision.jsontext import DataUrl, dump_segments
from ..decision.media import Media
from ..decision.request import Box, Choice, Question, Score, YesNo, format_option

_DEFAULT_INSTRUCTIONS = {
    YesNo.kind: "Is the answer yes for this input?",
    Choice.kind: "Which option fits the input best?",
    Score.kind: "Which level fits the input best?",
    Box.kind: "Where is the subject of the image?",
}


def flatten_content(content: Content) -> list[str | Media]:
    """Return `content` as text and media, with adjacent text merged.

    JSON is serialized compactly, and paragraphs are joined by a newline.
    """
    segments: list[str | Media] = []
    follows_paragraph = False
    for piece in get_pieces(content):
        is_paragraph = not isinstance(piece, Media)
        if is_paragraph and follows_paragraph:
            segments.append("\n")
        segments += [piece] if isinstance(piece, str | Media) else serialize_json_segments(piece)
        follows_paragraph = is_paragraph
    merged: list[str | Media] = []
    for is_text, group in groupby(filter(None, segments), lambda segment: isinstance(segment, str)):
        group_segments = list(group)
        merged += ["".join(map(str, group_segments))] if is_text else group_segments
    return merged


def serialize_json_segments(data: Json) -> list[str | Media]:
    segments: list[Any] = dump_segments(data)
    return [segment if isinstance(segment, Media) else segment.decode() for segment in segments]


def as_text(content: Content | None) -> str:
    """Return `content` as one string. The capability check must already have established that it has no media."""
    if isinstance(content, str):
        return content
    return "" if content is None else "".join(cast(list[str], flatten_content(content)))


def is_blank(value: object) -> bool:
    return not value or (isinstance(value, str) and value.isspace())


def fill_descriptions(question: Question) -> Question:
    """Replace each blank description of an option or outcome with its name, for hosts that require text there."""
    if isinstance(question, Choice):
        options = {
            option: format_option(option) if is_blank(description) else description
            for option, description in question.options.items()
        }
        return structs.replace(question, options=options)
    if isinstance(question, YesNo):
        if_yes = "Yes" if is_blank(question.if_yes) else question.if_yes
        return structs.replace(question, if_yes=if_yes, if_no="No" if is_blank(question.if_no) else question.if_no)
    return question


def get_default_instructions(question: Question) -> str:
    """Return generic instructions, for an upstream that requires them when the caller sent none."""
    return _DEFAULT_INSTRUCTIONS[question.kind]


def to_url(media: Media) -> str | DataUrl:
    if isinstance(media.source, str):
        return media.source
    return DataUrl(f"data:{media.mime};base64,", media.source)

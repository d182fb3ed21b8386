"""A target's capabilities, a request's requirements, and the check of one against the other.

The field names of `Capabilities` are public: they are config keys, and appear in GET /v1/decision-models.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .content import RawContent, get_pieces, iter_media
from .jsontext import dump_segments
from .media import Blob, Media, MediaKind
from .request import Box, Choice, Request, Score, get_criteria
from .usage import TOTAL_COUNT_FIELDS

MAX_PARTS = 32
"""The maximum part count of a split request. Each part is billed for the whole content, so this bounds the cost."""
_MAX_BYTES_PER_CHAR = 32  # upper bound for raw content, including escapes and indentation
_MAX_CHARS_PER_TOKEN = 8
"""About twice the average for English text. Shorter content is checked against the reply's `input_tokens`."""


Count = Annotated[int, Meta(ge=1)]


class Capabilities(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, cache_hash=True):
    max_questions: Count | None = None
    min_options: Count = 2
    max_options: Count = 255
    min_levels: Count = 2
    max_levels: Count = 10
    box: bool = False
    empty_content: bool = True
    max_content_chars: Count | None = None
    truncates_at_tokens: Count | None = None
    """The context window of a host that truncates longer input without reporting it."""
    max_body_bytes: Count = 128 * 2**20
    max_depth: Count | None = None

    # A target that lacks one of these five is not skipped. The adapter rewrites the questions instead.
    optional_instructions: bool = False
    json_instructions: bool = False
    json_criteria: bool = False
    any_question_names: bool = False
    optional_descriptions: bool = True

    images: bool = False
    audio: bool = False
    video: bool = False
    documents: bool = False
    image_types: tuple[str, ...] = ("image/png", "image/jpeg")
    max_images: Count | None = None
    max_image_bytes: Count | None = None
    max_total_image_bytes: Count | None = None
    max_audio_clips: Count | None = None
    max_audio_bytes: Count | None = None
    max_videos: Count | None = None
    max_video_bytes: Count | None = None
    max_document_bytes: Count | None = None
    min_image_side: Count = 1
    max_image_side: Count | None = None
    min_image_pixels: Count = 1
    max_image_pixels: Count | None = None
    image_form: Literal["assets", "items", "data_urls", "base64"] = "assets"
    """In TypeSafe's dialect, where images go: in `assets`, in state items, or in a top-level `images` list."""
    images_in_instructions: bool = False
    images_in_criteria: bool = False
    asset_references: bool = False
    """Each image is sent once as an asset, and can be referenced from any string in the request."""
    reads_media_parts: bool = False
    """The host interprets any JSON shaped like a media part as media, so such data must be sent as text."""
    url_kinds: tuple[MediaKind, ...] = ()
    """The kinds of media that may be given as a URL."""
    url_schemes: tuple[str, ...] = ("http", "https")
    untyped_urls: bool = True

    hints: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    usage_counts: tuple[str, ...] = TOTAL_COUNT_FIELDS

    @property
    def accepts_any_question(self) -> bool:
        takes_json = self.json_instructions and self.json_criteria
        return takes_json and self.optional_instructions and self.optional_descriptions and self.any_question_names

    def count_parts(self, request: Request) -> int:
        return -(-len(request.questions) // self.max_questions) if self.max_questions else 1


class CapabilityMismatch(Struct, frozen=True):
    """The reason that a target cannot serve a request."""

    limit: str
    """An identifier from a fixed set, which is safe to log."""
    message: str
    """Completes a sentence whose subject is the target. It may contain a field name from the request."""
    is_overflow: bool = False
    """The target would serve the same request with shorter content."""


class RequestRequirements(Struct, frozen=True, gc=False):
    """The capabilities that a request's questions require, computed once for all targets."""

    option_count_range: tuple[int, int] | None
    """The minimum and maximum option count over all choice questions, or None if there are none."""
    level_count_range: tuple[int, int] | None
    has_box: bool
    media_in_instructions: bool
    media_in_criteria: bool


def get_requirements(request: Request) -> RequestRequirements:
    return request.derived_cache.get_or_compute(_compute_requirements, request)


def _compute_requirements(request: Request) -> RequestRequirements:
    option_counts, level_counts, has_box = [], [], False
    for question in request.questions:
        if isinstance(question, Choice):
            option_counts.append(len(question.options))
        elif isinstance(question, Score):
            level_counts.append(len(question.levels))
        elif isinstance(question, Box):
            has_box = True
    questions = request.questions if request.media else ()
    return RequestRequirements(
        option_count_range=(min(option_counts), max(option_counts)) if option_counts else None,
        level_count_range=(min(level_counts), max(level_counts)) if level_counts else None,
        has_box=has_box,
        media_in_instructions=bool(questions) and any(iter_media([question.instructions for question in questions])),
        media_in_criteria=bool(questions) and any(iter_media(list(map(get_criteria, questions)))),
    )


def find_capability_mismatch(
    capabilities: Capabilities,
    request: Request,
    requirements: RequestRequirements,
    *,
    native: bool,
    split: bool,
    allow_truncation: bool = False,
) -> CapabilityMismatch | None:
    """Return the first limit that `request` exceeds, or None if the target can serve it.

    `native` is true if the target uses the caller's dialect, and `split` if the alias may split the questions.
    """
    part_count = capabilities.count_parts(request)
    if part_count > (MAX_PARTS if split else 1):
        return CapabilityMismatch(
            "max_questions",
            f"takes at most {capabilities.max_questions} questions"
            + (f" in each of {MAX_PARTS} parts" if split else ""),
        )
    if (counts := requirements.option_count_range) and (
        counts[0] < capabilities.min_options or counts[1] > capabilities.max_options
    ):
        return CapabilityMismatch("options", f"takes {capabilities.min_options} to {capabilities.max_options} options")
    if (counts := requirements.level_count_range) and (
        counts[0] < capabilities.min_levels or counts[1] > capabilities.max_levels
    ):
        return CapabilityMismatch("levels", f"takes {capabilities.min_levels} to {capabilities.max_levels} levels")
    if requirements.has_box and not capabilities.box:
        return CapabilityMismatch("box", "takes no box questions")
    if request.content == "" and not capabilities.empty_content:
        return CapabilityMismatch("empty_content", "takes no empty content")
    if capabilities.max_depth and request.depth > capabilities.max_depth:
        return CapabilityMismatch("max_depth", f"takes JSON at most {capabilities.max_depth} levels deep")
    if not native and request.native_field:
        return CapabilityMismatch(
            "dialect", f"cannot carry {request.native_field} out of the {request.dialect} dialect"
        )
    if native and (missing := request.features.difference(capabilities.features)):
        return CapabilityMismatch("features", f"does not support {min(missing)}")
    body_bytes = request.text_bytes // part_count  # lower bound for one part; the upstream enforces the exact limit
    if request.media:
        if mismatch := _find_media_mismatch(capabilities, request, requirements, native):
            return mismatch
        sent_media = set(request.media) if capabilities.asset_references else request.media
        body_bytes += sum(media.source.base64_size for media in sent_media if isinstance(media.source, Blob))
    if body_bytes > capabilities.max_body_bytes:
        return CapabilityMismatch("max_body_bytes", f"takes at most {capabilities.max_body_bytes} bytes")
    if (max_chars := capabilities.max_content_chars) and _exceeds_char_count(request, max_chars):
        return CapabilityMismatch(
            "max_content_chars", f"takes at most {max_chars} characters of content", is_overflow=True
        )
    max_tokens = None if allow_truncation else capabilities.truncates_at_tokens
    if max_tokens and _exceeds_char_count(request, max_tokens * _MAX_CHARS_PER_TOKEN):
        return CapabilityMismatch(
            "truncates_at_tokens", f"would truncate the content at {max_tokens} tokens", is_overflow=True
        )
    return None


def _exceeds_char_count(request: Request, max_chars: int) -> bool:
    if request.text_bytes <= max_chars:
        return False
    content = request.content
    if isinstance(content, RawContent):
        if len(content.text) > _MAX_BYTES_PER_CHAR * max_chars:
            return True
        text = content.to_compact_json()
        return len(text.decode()) - len("u0000") * text.count(b"\\u") > max_chars
    segments = (segment for piece in get_pieces(content) for segment in dump_segments(piece))
    return sum(len(segment.decode()) for segment in segments if isinstance(segment, bytes)) > max_chars


def _find_media_mismatch(
    capabilities: Capabilities, request: Request, requirements: RequestRequirements, native: bool
) -> CapabilityMismatch | None:
    for media in dict.fromkeys(request.media):
        if mismatch := _find_media_item_mismatch(capabilities, media, native):
            return mismatch
    for kind, name, max_count in (
        ("image", "images", capabilities.max_images),
        ("audio", "audio_clips", capabilities.max_audio_clips),
        ("video", "videos", capabilities.max_videos),
    ):
        if max_count and sum(media.kind == kind for media in request.media) > max_count:
            return CapabilityMismatch(f"max_{name}", f"takes at most {max_count} {name.replace('_', ' ')}")
    if max_bytes := capabilities.max_total_image_bytes:
        sources = (media.source for media in set(request.media) if media.kind == "image")
        if sum(source.size for source in sources if isinstance(source, Blob)) > max_bytes:
            return CapabilityMismatch("max_total_image_bytes", f"takes at most {max_bytes} bytes of images in total")
    if native and request.has_nested_images and not capabilities.asset_references:
        return CapabilityMismatch("asset_references", "takes images only as top-level items of the state")
    if requirements.media_in_instructions and not capabilities.images_in_instructions:
        return CapabilityMismatch("images_in_instructions", "takes no images in instructions")
    if requirements.media_in_criteria and not capabilities.images_in_criteria:
        return CapabilityMismatch("images_in_criteria", "takes no images in criteria")
    return None


def _find_media_item_mismatch(capabilities: Capabilities, media: Media, native: bool) -> CapabilityMismatch | None:
    is_supported_by_kind = {
        "image": capabilities.images,
        "audio": capabilities.audio,
        "video": capabilities.video,
        "document": capabilities.documents,
    }
    if not is_supported_by_kind[media.kind]:
        return CapabilityMismatch(media.kind, f"takes no {media.kind} content")
    if isinstance(media.source, str):
        if media.kind not in capabilities.url_kinds:
            return CapabilityMismatch("url_kinds", f"takes no {media.kind} by URL")
        if not native and media.source.partition(":")[0].lower() not in capabilities.url_schemes:
            return CapabilityMismatch("url_schemes", f"takes only {' and '.join(capabilities.url_schemes)} URLs")
        if not native and media.mime is None and not capabilities.untyped_urls:
            return CapabilityMismatch(
                "untyped_urls", "needs a URL's media type, which its file extension does not tell"
            )
        return None
    max_bytes = getattr(capabilities, f"max_{media.kind}_bytes")
    if max_bytes and media.source.size > max_bytes:
        return CapabilityMismatch(f"max_{media.kind}_bytes", f"takes at most {max_bytes} bytes in one {media.kind}")
    if media.kind == "image" and media.mime not in capabilities.image_types:
        return CapabilityMismatch("image_types", f"takes only images of type {', '.join(capabilities.image_types)}")
    if media.pixels:
        if min(media.pixels) < capabilities.min_image_side:
            return CapabilityMismatch(
                "min_image_side", f"takes images of at least {capabilities.min_image_side} pixels a side"
            )
        if media.pixels[0] * media.pixels[1] < capabilities.min_image_pixels:
            return CapabilityMismatch(
                "min_image_pixels", f"takes images of at least {capabilities.min_image_pixels} pixels in all"
            )
        if capabilities.max_image_pixels and media.pixels[0] * media.pixels[1] > capabilities.max_image_pixels:
            return CapabilityMismatch(
                "max_image_pixels", f"takes images of at most {capabilities.max_image_pixels} pixels in all"
            )
        if capabilities.max_image_side and max(media.pixels) > capabilities.max_image_side:
            return CapabilityMismatch(
                "max_image_side", f"takes images of at most {capabilities.max_image_side} pixels a side"
            )
    return None

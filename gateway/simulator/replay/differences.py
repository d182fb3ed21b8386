"""Describes how a refused request differs from the closest entry of the export."""

from collections.abc import Iterator
from itertools import islice

from ....decision.description import QuestionDescription, compute_wording_digest, get_unique_names
from ....decision.errors import truncate_text
from ....decision.names import format_names
from ....decision.request import Request, Score, format_option
from ..answer_source import NoAnswerError
from .content_keys import normalize_content
from .export_entry import ExportEntry
from .export_file import ExportFile
from .question_matching import Questions

MAX_COMPARED_ENTRIES = 2000

_PREFIX = "The request is not in the replayed export"
_MAX_LISTED_DIFFERENCES = 5
_EXCERPT_RADIUS = 30


def build_content_error(export: ExportFile, request: Request) -> NoAnswerError:
    text, message = normalize_content(request.content), f"{_PREFIX}: its content differs from that of every entry."
    if export.skipped_count:
        message += f" ({export.skipped_count:,} entries without stored content were skipped.)"
    max_shared_count, closest_error = 0, None
    for offset in islice(export.iter_distinct_offsets(), MAX_COMPARED_ENTRIES):
        entry = export.read_entry(offset)
        recorded_text = normalize_content(entry.read_content())
        index = _count_common_prefix(text, recorded_text)
        if (shared_count := index + _count_common_prefix(text[::-1], recorded_text[::-1])) > max_shared_count:
            max_shared_count = shared_count
            closest_error = NoAnswerError(
                f"{message} It differs from the similar {entry.name} at character {index + 1}.",
                _format_excerpts(recorded_text, text),
            )
    return closest_error or NoAnswerError(message)


def build_questions_error(entry: ExportEntry, recorded: Questions, received: Questions) -> NoAnswerError:
    differences = list(islice(_iter_differences(recorded, received), _MAX_LISTED_DIFFERENCES))
    if not differences:
        return NoAnswerError(f"The replayed export has no answer, as {entry.name} failed with {entry.result}.")
    descriptions = "; ".join(description for description, _ in differences)
    excerpt = next((excerpt for _, excerpt in differences if excerpt), "")
    return NoAnswerError(f"{_PREFIX}: {entry.name} has the same content, but {descriptions}.", excerpt)


def _iter_differences(recorded: Questions, received: Questions) -> Iterator[tuple[str, str]]:
    """Yield the description of each difference, and an excerpt of the wording or an empty string."""
    recorded_by_name = dict(zip(get_unique_names(recorded), recorded, strict=True))
    for name, question in zip(get_unique_names(received), received, strict=True):
        subject = f"question {truncate_text(name)!r}"
        if (recorded_question := recorded_by_name.pop(name, None)) is None:
            yield f"{subject} was not recorded", ""
        elif difference := _find_question_difference(recorded_question, question):
            yield f"{subject} {difference[0]}", difference[1]
    for name in recorded_by_name:
        yield f"question {truncate_text(name)!r} is missing", ""


def _find_question_difference(recorded: QuestionDescription, received: QuestionDescription) -> tuple[str, str] | None:
    if recorded.type != received.type:
        return f"has the type {received.type} instead of {recorded.type}", ""
    if compute_wording_digest(recorded) == compute_wording_digest(received):
        return None
    if recorded.type == Score.kind:
        if len(recorded.options) != len(received.options):
            return f"has {len(received.options)} levels instead of {len(recorded.options)}", ""
    elif changes := _describe_option_changes(recorded, received):
        return changes, ""
    received_texts = _index_texts(received)
    for part, recorded_text in _index_texts(recorded).items():
        if recorded_text != (received_text := received_texts.get(part, "")):
            return f"differs in {part}", _format_excerpts(recorded_text, received_text)
    return "has different wording", ""


def _describe_option_changes(recorded: QuestionDescription, received: QuestionDescription) -> str:
    recorded_options, received_options = (set(map(format_option, side.options)) for side in (recorded, received))
    changes = {"adds": received_options - recorded_options, "lacks": recorded_options - received_options}
    return " and ".join(
        f"{verb} the option{'s' * (len(options) > 1)} {format_names(map(repr, sorted(options)))}"
        for verb, options in changes.items()
        if options
    )


def _index_texts(question: QuestionDescription) -> dict[str, str]:
    """Return each part of the wording, by its description, with normalized white space."""
    texts = {"its instructions": question.instructions}
    if question.type == Score.kind:
        texts |= {f"level {index}": str(level) for index, level in enumerate(question.options)}
    else:
        for option, criterion in zip(question.options or ("yes", "no"), question.criteria, strict=False):
            texts[f"the description of option {truncate_text(format_option(option))!r}"] = criterion
    return {part: " ".join((text or "").split()) for part, text in texts.items()}


def _count_common_prefix(first: str, second: str) -> int:
    mismatches = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(mismatches, min(len(first), len(second)))


def _format_excerpts(recorded: str, received: str) -> str:
    index = _count_common_prefix(recorded, received)
    window = slice(max(0, index - _EXCERPT_RADIUS), index + _EXCERPT_RADIUS)
    return f"Recorded: {recorded[window]!r}. Received: {received[window]!r}."

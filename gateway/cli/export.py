"""The output formats of `probity journal export`: JSONL lines and table rows, for labelling."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, structs

from ...decision.description import get_unique_names
from ...decision.labels import format_label
from ...dialects.registry import DIALECTS
from ..datasets.columns import METADATA_COLUMNS, ColumnType
from ..journal.entry import JournalEntry, list_answer_models
from ..journal.entry_view import render_answers, render_entry

_ENTRY_COLUMNS: dict[str, ColumnType] = {
    "id": "text",
    "state": "integer",
    "time": "timestamp",
    "key": "text",
    "alias": "text",
    "content": "text",
}


def render_jsonl_line(entry: JournalEntry) -> bytes:
    """Encode `entry` with its `labels`. If it can be replayed, move its content into a `request` that `run` reads."""
    view, questions = render_entry(entry), entry.questions
    extra_members: dict[str, object] = {"labels": _render_labels(entry)}
    if entry.content and bytes(questions.original) != b"null":
        extra_members["request"] = {
            "model": entry.outcome.requested_model or entry.alias,
            DIALECTS[questions.dialect].content_field: view.content,
            "questions": questions.original,
        }
        view.content = UNSET
    # Concatenate the members of the two JSON objects.
    return b"%b,%b\n" % (msgspec.json.encode(view)[:-1], msgspec.json.encode(extra_members)[1:])


def build_table_columns(answer_columns: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """The label columns come last, so that no other column's position depends on them."""
    label_columns = {f"{name}.label": answer_columns[f"{name}.answer"] for name in _list_question_names(answer_columns)}
    return {**_ENTRY_COLUMNS, **answer_columns, **METADATA_COLUMNS, **label_columns}


def iter_table_rows(entries: Iterable[JournalEntry], answer_columns: Mapping[str, ColumnType]) -> Iterator[list[Any]]:
    """Yield each entry's values, in the order of `build_table_columns`."""
    names = _list_question_names(answer_columns)
    for entry in entries:
        outcome, content = entry.outcome, entry.content
        answers = zip(
            get_unique_names(entry.questions.descriptions), render_answers(entry.questions, outcome), strict=False
        )
        cells = {
            f"{name}.{field_name}": value
            for name, answer in answers
            for field_name, value in structs.asdict(answer).items()
        }
        yield [
            *(entry.request_id, entry.batch_index, entry.iso_time, entry.key, entry.alias),
            msgspec.json.decode(content) if content and content.startswith('"') else content,
            *map(cells.get, answer_columns),
            ",".join(dict.fromkeys(list_answer_models(outcome))),
            entry.cost_usd,
            outcome.error and outcome.error["code"],
            *map(_render_labels(entry).get, names),
        ]


def _list_question_names(answer_columns: Iterable[str]) -> list[str]:
    return [column.removesuffix(".answer") for column in answer_columns if column.endswith(".answer")]


def _render_labels(entry: JournalEntry) -> dict[str, str | bool]:
    """Return the labels by question name, as `compare` and `journal label` read them."""
    if not entry.labels:
        return {}
    questions = entry.questions.descriptions
    names = get_unique_names(questions)
    return {names[index]: format_label(questions[index], option_index) for index, option_index, *_ in entry.labels}

"""The inputs and results of the label store. They need no database library, so any layer can import them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from .entry import EntryKey

LabelProblem = Literal[
    "unknown_id",
    "unknown_index",
    "index_required",
    "ambiguous_key",
    "too_many_entries",
    "unanswered",
    "unknown_question",
    "invalid_label",
]
LabelEffect = Literal["added", "replaced", "removed", "unchanged"]


class LabelItem(Struct, frozen=True, gc=False):
    """The labels of one decision, as a caller identifies it."""

    request_id: str
    labels: Mapping[str, object]
    """By question name. `LabelParser` reads each value, and None removes the label."""
    batch_index: int | None = None
    alias: str | None = None
    key: str | None = None
    """`alias` and `key` select among the entries that share `request_id`."""


class LabelFailure(Struct, frozen=True, gc=False):
    """Why none of an item's labels can be stored."""

    problem: LabelProblem
    message: str


class LabelChange(NamedTuple):
    """A label to store or remove, for one question of one entry."""

    entry: EntryKey
    alias: str
    question_set: int
    question_index: int
    option_index: int | None
    """None removes the label."""
    superseded: Sequence["SupersededLabel"] = ()
    is_for_any_alias: bool = False
    """Whether it also applies to another alias's entry with the same request id, which may still be queued."""


class SupersededLabel(NamedTuple):
    """The same question in an earlier entry with the same request id, whose label a `LabelChange` replaces."""

    entry: EntryKey
    question_index: int
    has_same_content: bool


LabelResolution = LabelFailure | list[LabelChange]
LabelResult = LabelFailure | list[LabelEffect]

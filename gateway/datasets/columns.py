"""The names, types and values of the answer columns in a CSV or Parquet output, or in a journal export."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from ...decision.answers import Answer, ChoiceAnswer, MultiChoiceAnswer, ScoreAnswer
from ...decision.description import QuestionDescription, find_level_numbers, get_top_answer, get_unique_names
from ...decision.errors import SizeLimitError, truncate_text
from ...decision.request import MultiChoice, Score, YesNo, format_option
from .dataset import InputError

ColumnType = Literal["text", "boolean", "integer", "float", "timestamp", "text_list"]

MAX_COLUMNS = 2000
METADATA_COLUMNS: dict[str, ColumnType] = {
    "probity.model": "text",
    "probity.cost_usd": "float",
    "probity.error": "text",
}
SCALED_SCORE_SUFFIX = ".scaled_score"

_ANSWER_TYPES: dict[str, ColumnType] = {YesNo.kind: "boolean", MultiChoice.kind: "text_list"}
_MAX_LEVEL_DIGIT_COUNT = 15
"""A float represents every integer of this length."""


class ColumnOptions(NamedTuple):
    """Selects the optional columns."""

    probabilities: bool = False
    scaled_scores: bool = False


class QuestionColumns:
    def __init__(self, question: QuestionDescription, name: str, options: ColumnOptions) -> None:
        self.name = name
        self._question = question
        self._answer, self._probability, self._score = f"{name}.answer", f"{name}.probability", f"{name}.score"
        self.types = {self._answer: _ANSWER_TYPES.get(question.type, "text"), self._probability: "float"}
        option_names: Iterable[str] = map(format_option, question.options)
        self._scale: Sequence[int] = ()
        if question.type == Score.kind:
            self.types[self._score] = "float"
            scale = _find_scale(question)
            option_names = map(str, scale or range(len(question.options)))
            if scale and options.scaled_scores:
                self._scale = scale
                self.types[name + SCALED_SCORE_SUFFIX] = "float"
        self._option_columns: Sequence[str] = ()
        if options.probabilities:
            self._option_columns = deduplicate_names([f"{self._probability}.{option}" for option in option_names])
            self.types |= dict.fromkeys(self._option_columns, "float")

    def fill_cells(self, cells: dict[str, object], answer: Answer) -> None:
        """Set the values of these columns in `cells`, by column name."""
        cells[self._answer], cells[self._probability] = get_top_answer(self._question, answer)
        if type(answer) is ScoreAnswer:
            cells[self._score] = answer.score
            if self._scale:
                cells[self.name + SCALED_SCORE_SUFFIX] = _compute_scaled_score(answer, self._scale)
        if self._option_columns and isinstance(answer, ChoiceAnswer | ScoreAnswer | MultiChoiceAnswer):
            cells.update(zip(self._option_columns, answer.probabilities or (), strict=False))


def build_question_columns(questions: Sequence[QuestionDescription], options: ColumnOptions) -> list[QuestionColumns]:
    names = get_unique_names(questions)
    return [QuestionColumns(question, name, options) for question, name in zip(questions, names, strict=True)]


def collect_answer_columns(
    question_sets: Iterable[Sequence[QuestionDescription]], options: ColumnOptions, hint: str
) -> dict[str, ColumnType]:
    """Return the type of each column, in order of appearance. A column with several types is text.

    Raises InputError if two questions need one column name, or SizeLimitError. Their messages end in `hint`.
    """
    types: dict[str, ColumnType] = {}
    question_names: dict[str, str] = {}
    previous_questions = None
    for questions in question_sets:
        if questions is previous_questions:
            continue
        previous_questions = questions
        for columns in build_question_columns(questions, options):
            for name, column_type in columns.types.items():
                if question_names.setdefault(name, columns.name) != columns.name:
                    raise InputError(f"Two questions need the column name {truncate_text(name)!r}. {hint}")
                if types.setdefault(name, column_type) != column_type:
                    types[name] = "text"
        if len(types) > MAX_COLUMNS:
            raise SizeLimitError(f"The answers need over {MAX_COLUMNS:,} columns. {hint}")
    return types


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Give each repetition of a name its 1-based position as a suffix."""
    unique_names: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        unique_name = name
        while unique_name in unique_names:
            unique_name += f" ({position})"
        unique_names[unique_name] = None
    return list(unique_names)


def _find_scale(question: QuestionDescription) -> list[int] | None:
    """Return the numbers that a score's levels start with, if they strictly increase or decrease."""
    texts = find_level_numbers(question)
    if not texts or max(map(len, texts)) > _MAX_LEVEL_DIGIT_COUNT:
        return None
    numbers = list(map(int, texts))
    sorted_numbers = sorted(set(numbers))
    return numbers if numbers in (sorted_numbers, sorted_numbers[::-1]) else None


def _compute_scaled_score(answer: ScoreAnswer, scale: Sequence[int]) -> float:
    """Return the mean of `scale`. If it is evenly spaced, use `score`, which is more precise than the probabilities."""
    if len(steps := {second - first for first, second in pairwise(scale)}) == 1:
        return round(scale[0] + steps.pop() * float(answer.score), 10)
    weighted_sum = sum(probability * number for probability, number in zip(answer.probabilities, scale, strict=True))
    return round(weighted_sum / (sum(answer.probabilities) or 1), 10)

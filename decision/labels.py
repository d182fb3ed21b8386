"""Parses a label, in any accepted variant, into the index of the correct option. For yes/no, 0 is no and 1 is yes."""

import re
from collections.abc import Mapping, Sequence

from .description import YES_NO, QuestionDescription, find_level_numbers, get_unique_names
from .errors import ProbityError, truncate_text
from .jsontext import dump_json
from .names import find_name_indexes, format_names, normalize_text
from .request import Choice, Score, YesNo, format_option

_NO_SPELLINGS = ("no", "false", "0", "n")
_YES_SPELLINGS = ("yes", "true", "1", "y")
_SPELLINGS_BY_BOOLEAN_OPTION = {
    "no": _NO_SPELLINGS,
    "false": _NO_SPELLINGS,
    "yes": _YES_SPELLINGS,
    "true": _YES_SPELLINGS,
}
_INTEGRAL_DECIMAL = re.compile(r"(\d+)[.,]0+")


class LabelError(ProbityError):
    """A label is not an answer to its question."""


class UnknownQuestionError(LabelError):
    """A label's question name matches no question, or several."""


class LabelParser:
    """Parses the labels of one request's questions. Reuse it, since it caches the accepted variants of each."""

    def __init__(
        self, questions: Sequence[QuestionDescription], level_labels: Mapping[int, Sequence[object]] = {}
    ) -> None:
        """`level_labels` has `Score.labels` by question index. By default, a level's label is its text up to ": "."""
        self._questions, self._level_labels = questions, level_labels
        self._indexes_by_name: dict[str, int] = {}
        self._matchers: dict[int, _LabelMatcher] = {}

    def find_question_index(self, name: str) -> int:
        """Raise UnknownQuestionError unless `name` matches exactly one question, or its column name in an export."""
        if (index := self._indexes_by_name.get(name)) is not None:
            return index
        names, column_names = [question.name or "" for question in self._questions], get_unique_names(self._questions)
        if len(indexes := {*find_name_indexes(names, name), *find_name_indexes(column_names, name)}) != 1:
            subject = "more than one question" if indexes else "no question"
            raise UnknownQuestionError(
                f"{subject} is named {truncate_text(name)!r}. The questions are: {format_names(column_names)}."
            )
        index = indexes.pop()
        if name == column_names[index]:  # other spellings are unbounded
            self._indexes_by_name[name] = index
        return index

    def parse(self, question_index: int, label: object) -> int | None:
        """Return the option's index, or None if `label` is null or blank. Raises LabelError."""
        if not (text := convert_label_to_text(label)).strip():
            return None
        question = self._questions[question_index]
        if (matcher := self._matchers.get(question_index)) is None:
            matcher = self._matchers[question_index] = _LabelMatcher(question, self._level_labels.get(question_index))
        if (option_index := matcher.find_option_index(text)) is None:
            subject = repr(truncate_text(question.name)) if question.name else question_index
            raise LabelError(f"{truncate_text(text)!r} is not a label for question {subject}. {matcher.hint}")
        return option_index


def convert_label_to_text(label: object) -> str:
    """Convert a JSON value to the text that a table's cell would have."""
    return label if isinstance(label, str) else "" if label is None else dump_json(label).decode()


def format_label(question: QuestionDescription, option_index: int) -> str | bool:
    """Return the label that names an option, in the form that answers are displayed in."""
    return YES_NO[option_index] if question.type == YesNo.kind else question.options[option_index]


class _LabelMatcher:
    """The accepted variants of one question's options. A variant that matches two options is rejected."""

    def __init__(self, question: QuestionDescription, level_labels: Sequence[object] | None) -> None:
        options = list(map(format_option, question.options)) if question.type in (Choice.kind, Score.kind) else []
        self._exact_indexes = {option: index for index, option in enumerate(options) if options.count(option) == 1}
        self._normalized_indexes: dict[str, int | None] = {}
        self._add_label_variants([[option] for option in options])
        self.hint = f"Use one of: {format_names(options)}."
        if question.type == YesNo.kind:
            self._add_label_variants([_NO_SPELLINGS, _YES_SPELLINGS])
            self.hint = "Use yes or no, true or false, or 1 or 0."
        elif question.type == Choice.kind:
            self._add_label_variants(
                [_SPELLINGS_BY_BOOLEAN_OPTION.get(normalize_text(option), ()) for option in options]
            )
        elif question.type == Score.kind:
            labels = level_labels or [option.partition(": ")[0] for option in options]
            self._add_label_variants([[label] if isinstance(label, str) else () for label in labels])
            if not (level_numbers := find_level_numbers(question)):
                level_numbers = list(map(str, range(len(options))))
                self.hint = f"Use a number from 0 to {len(options) - 1}, or one of: {format_names(options)}."
            self._add_label_variants([[number] for number in level_numbers])
            if question.wording_digest:
                self.hint += " The journal has the text of levels only with journal.questions: true."
        else:
            self.hint = f"A question of type {question.type} takes no label."

    def _add_label_variants(self, variants_by_option: Sequence[Sequence[str]]) -> None:
        """Register label variants at a lower precedence than those already registered."""
        indexes: dict[str, int | None] = {}
        for option_index, label_variants in enumerate(variants_by_option):
            for normalized_label in map(normalize_text, label_variants):
                indexes[normalized_label] = None if normalized_label in indexes else option_index
        self._normalized_indexes = indexes | self._normalized_indexes

    def find_option_index(self, text: str) -> int | None:
        if text in self._exact_indexes:
            return self._exact_indexes[text]
        normalized_label = normalize_text(text)
        if normalized_label not in self._normalized_indexes and (
            match := _INTEGRAL_DECIMAL.fullmatch(normalized_label)
        ):
            normalized_label = match[1]  # an integer column with empty cells is often saved as floats, such as 1.0
        return self._normalized_indexes.get(normalized_label)

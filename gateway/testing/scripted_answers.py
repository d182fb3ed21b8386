"""The answers that a test has set. Every other question is an error."""

import math
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...decision.description import QuestionDescription, describe_questions
from ...decision.errors import truncate_text
from ...decision.jsontext import dump_json
from ...decision.names import format_names
from ...decision.request import Request
from ..simulator.answer_source import FixedAnswers, NoAnswerError
from ..simulator.answer_values import convert_answer
from ..simulator.answers import extract_text
from ..simulator.replay.content_keys import normalize_content

_GENERATED_NAME = re.compile(r"q\d+(_\d+)?")


class _Rule(NamedTuple):
    question: str
    answer: object
    contains: str

    def matches_question(self, name: str, question: QuestionDescription) -> bool:
        return self.question in (name, question.instructions) or (
            "*" in self.question and fnmatchcase(name, self.question)
        )

    def matches_content(self, text: str, normalized_text: str) -> bool:
        """`contains` may also be part of a string inside JSON content, where it is escaped."""
        is_json = normalized_text.startswith(("{", "["))
        return self.contains in text or (is_json and dump_json(self.contains).decode()[1:-1] in normalized_text)


class ScriptedAnswers:
    def __init__(self) -> None:
        self.errors: list[str] = []
        self._rules: list[_Rule] = []
        """In order of precedence."""
        self._original_names: dict[tuple[int, str | None], str] = {}

    def add_rule(self, question: str, answer: object, contains: str | None) -> None:
        if not isinstance(question, str) or not question:
            raise TypeError(f"question must be a question's name, got {question!r}")
        if not isinstance(contains, str | None):
            raise TypeError(f"contains must be a string or None, got {contains!r}")
        if not isinstance(answer, int | float | Collection | None):
            raise TypeError(f"answer must be a bool, a number, a string, a list or a dict, got {answer!r}")
        if isinstance(answer, float) and not math.isfinite(answer):
            raise ValueError(f"answer must be finite, got {answer!r}")
        # The sort is stable, so a later rule precedes an equally specific earlier one.
        rules = [_Rule(question, answer, contains or ""), *self._rules]
        self._rules = sorted(rules, key=lambda rule: (not rule.contains, "*" in rule.question))

    def record_original_names(self, request: Request) -> None:
        """Remember the caller's question names, since the gateway replaces those that a provider would reject."""
        for index, question in enumerate(describe_questions(request)):
            if question.name and not _GENERATED_NAME.fullmatch(question.name):
                self._original_names[index, question.instructions] = question.name

    def find_answers(self, request: Request) -> FixedAnswers:
        """An `AnswerSource`. It also adds each problem to `errors`."""
        texts = extract_text(request.content), normalize_content(request.content)
        answers, problems = [], []
        for index, (question, description) in enumerate(
            zip(request.questions, describe_questions(request), strict=True)
        ):
            name = self._get_original_name(index, description)
            rules = [rule for rule in self._rules if rule.matches_question(name, description)]
            if rule := next((rule for rule in rules if rule.matches_content(*texts)), None):
                try:
                    answers.append(convert_answer(question, rule.answer))
                except ValueError as error:
                    subject = f"the {question.kind} question {name!r}"
                    problems.append(f"{truncate_text(repr(rule.answer))} is not an answer to {subject}. {error}")
            else:
                problems.append(self._describe_missing_answer(name, question.kind, rules))
        if problems:
            self.errors += problems
            raise NoAnswerError(" ".join(problems))
        return FixedAnswers(answers)

    def _get_original_name(self, index: int, question: QuestionDescription) -> str:
        name = question.name or f"q{index}"
        return (
            self._original_names.get((index, question.instructions), name) if _GENERATED_NAME.fullmatch(name) else name
        )

    def _describe_missing_answer(self, name: str, kind: str, rules: Collection[_Rule]) -> str:
        problem = f"The {kind} question {name!r} has no scripted answer"
        if rules:
            return (
                f"{problem} for this content, which has none of: {format_names(repr(rule.contains) for rule in rules)}."
            )
        if _GENERATED_NAME.fullmatch(name):
            problem += " (if a gateway generated that name, identify the question by its instructions)"
        return f"{problem}. Call probity_gateway.set_answer({name!r}, ...)."

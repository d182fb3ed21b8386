"""Runs the analysis of `compare` on generated answers, without a provider."""

import math
import random

from probity.decision.answers import ChoiceAnswer, ScoreAnswer, YesNoAnswer
from probity.decision.description import describe_questions
from probity.decision.request import Choice, Request, Score, YesNo
from probity.gateway.analysis.alias_result import AliasResult
from probity.gateway.analysis.comparison.accumulator import Comparison
from probity.gateway.analysis.comparison.assessment import Criteria
from probity.gateway.analysis.rules import parse_rule, resolve_rules


def build_yes_no(name="fraud", instructions=None):
    return YesNo(name, instructions or f"{name}?", {})


def build_score(name="urgency", level_count=5):
    levels = [f"level {index}" for index in range(level_count)]
    return Score(name, f"{name}?", {}, levels, levels)


def build_answer(question, probabilities):
    if isinstance(question, YesNo):
        return YesNoAnswer(probabilities[1])
    if isinstance(question, Choice):
        return ChoiceAnswer(probabilities.index(max(probabilities)), probabilities)
    return ScoreAnswer(sum(level * value for level, value in enumerate(probabilities)), probabilities)


def generate_yes_no_rows(row_count, *, seed=0, bias=0, noise=0.4, build_question=lambda _: build_yes_no()):
    """Return unlabelled rows. Both models add `noise` to a shared logit, and the candidate also adds `bias`."""
    rng, rows = random.Random(seed), []
    for index in range(row_count):
        shared_logit = rng.gauss(0, 3)
        values = [1 / (1 + math.exp(-shared_logit - offset - rng.gauss(0, noise))) for offset in (0, bias)]
        rows.append((build_question(index), None, *([1 - value, value] for value in values)))
    return rows


def compare_rows(rows, *rules):
    """Each row is (question, label, the baseline's probabilities, the candidate's). Returns a `ComparisonResult`."""
    requests = [
        Request(dialect="typesafe", model=None, content="", questions=[row[0]], original={}, text_bytes=0, depth=0)
        for row in rows
    ]
    questions = (question for request in requests for question in describe_questions(request))
    comparison = Comparison(["old", "new"], Criteria(resolve_rules(list(map(parse_rule, rules)), questions)))
    for line_number, (request, (question, label, *distributions)) in enumerate(zip(requests, rows, strict=True)):
        results = [
            AliasResult(answers=[build_answer(question, probabilities)], models=[model])
            for model, probabilities in zip(("old", "new"), distributions, strict=True)
        ]
        comparison.add_row(line_number, request, [label], results)
    return comparison.summarize([0.7, 0.9])

"""Paired answers of simulated models, for tests of calibration that need no sockets."""

import random

from msgspec import structs

from probity.decision.answers import ChoiceAnswer, ScoreAnswer, YesNoAnswer
from probity.decision.confidence import compute_normalized_confidence
from probity.decision.description import YES_NO, QuestionDescription
from probity.decision.request import Choice, Score, YesNo
from probity.gateway.analysis.actions import AnswerPair, measure_rules, select_rules, summarize_results

YES_NO_QUESTION = QuestionDescription("q", YesNo.kind, "?")
CHOICE_QUESTION = QuestionDescription("q", Choice.kind, "?", ["billing", "sales", "technical", "other"])
SCORE_QUESTION = QuestionDescription("q", Score.kind, "?", ["low", "medium", "high", "critical"])
QUESTIONS_BY_ID = {"yes_no": YES_NO_QUESTION, "choice": CHOICE_QUESTION, "score": SCORE_QUESTION}


def build_answer(question, probabilities):
    if question.type == YesNo.kind:
        return YesNoAnswer(probabilities[1])
    if question.type == Choice.kind:
        return ChoiceAnswer(probabilities.index(max(probabilities)), probabilities)
    return ScoreAnswer(sum(level * probability for level, probability in enumerate(probabilities)), probabilities)


def simulate_pairs(question, reference, candidate, row_count, seed=0):
    """Return labelled pairs of two `SimulatedModel`s. `question` may be a function of the row's index."""
    rng, pairs = random.Random(seed), []
    for index in range(row_count):
        row_question = question(index) if callable(question) else question
        options = row_question.options or YES_NO
        label = rng.randrange(len(options))
        text = f"{seed}-{index} {row_question.name}={options[label]}"
        answers = (
            build_answer(row_question, model.compute_distribution(name, row_question, text))
            for name, model in (("reference", reference), ("candidate", candidate))
        )
        pairs.append(AnswerPair(row_question, *answers, label))
    return pairs


def apply_transform(transform, pairs):
    return [
        structs.replace(
            pair, candidate=transform.apply(pair.candidate, pair.question.options, compute_normalized_confidence)
        )
        for pair in pairs
    ]


def measure_standard_rules(pairs):
    return summarize_results(measure_rules(select_rules([], pairs), pairs))

"""Fitting a group's map without labels, on simulated models. Results are measured on rows that the fit never saw."""

from statistics import fmean

import pytest
from msgspec import structs

from probity.decision.answers import YesNoAnswer
from probity.decision.description import QuestionDescription
from probity.decision.groups import get_group_keys, group_rows
from probity.decision.request import Choice, Score, YesNo
from probity.gateway.analysis.actions import AnswerPair, measure_rules
from probity.gateway.analysis.calibration.map_fitting import fit_group
from probity.gateway.analysis.rules import Rule
from probity.gateway.simulator.script import SimulatedModel
from tests.support.answer_pairs import (
    QUESTIONS_BY_ID,
    YES_NO_QUESTION,
    apply_transform,
    build_answer,
    measure_standard_rules,
    simulate_pairs,
)

REFERENCE = SimulatedModel(skill=1.5)
BIASED = SimulatedModel(skill=1.5, overconfidence=2, bias={"yes": 3, "billing": 3}, level_bias=[0, 2, 4, 6])
PARAMETRIZE_QUESTION = pytest.mark.parametrize("question", QUESTIONS_BY_ID.values(), ids=QUESTIONS_BY_ID)


def calibrate_second_half(pairs):
    middle = len(pairs) // 2
    return apply_transform(fit_group(pairs[:middle], use_labels=False).transform, pairs[middle:])


def round_answer(question, answer):
    """Round to hundredths, and add the remainder to the top probability."""
    probabilities = [round(probability, 2) for probability in answer.probabilities]
    top_index = probabilities.index(max(probabilities))
    probabilities[top_index] = round(probabilities[top_index] + 1 - sum(probabilities), 2)
    return build_answer(question, probabilities)


@PARAMETRIZE_QUESTION
def test_a_biased_model_acts_like_the_reference(question):
    pairs = simulate_pairs(question, REFERENCE, BIASED, 1200)
    before, after = map(measure_standard_rules, (pairs[600:], calibrate_second_half(pairs)))
    assert before.rate_gap > 0.1
    assert after.rate_gap < 0.04
    assert after.differing_share < before.differing_share


@pytest.mark.slow
def test_a_fixed_option_among_changing_ones_gets_the_only_named_curve():
    def build_question(index):
        options = [f"tool_{index}_{number}" for number in range(2 + index % 4)]
        options.insert(index % 3, "billing")
        return QuestionDescription("q", Choice.kind, "?", options)

    pairs = simulate_pairs(build_question, REFERENCE, BIASED, 2400)
    assert list(fit_group(pairs[:600], use_labels=False).transform.options.by_name) == ["billing"]
    assert measure_standard_rules(calibrate_second_half(pairs)).rate_gap < 0.04


@pytest.mark.parametrize("is_rounded", [False, True])
def test_a_low_threshold_on_a_rare_option_keeps_its_rate(is_rounded):
    question = QuestionDescription("topic", Choice.kind, "?", ["none", "spam", "abuse", "selfharm"])
    reference = SimulatedModel(skill=1.5, bias={"selfharm": -3})
    pairs = simulate_pairs(question, reference, structs.replace(reference, overconfidence=4, bias={}), 1600)
    if is_rounded:
        pairs = [structs.replace(pair, candidate=round_answer(question, pair.candidate)) for pair in pairs]
    (result,) = measure_rules([Rule("option", 0.02, option="selfharm")], calibrate_second_half(pairs))
    assert result.rate_gap < 0.05


def test_questions_that_differ_only_in_criteria_get_their_own_maps():
    pairs = [
        pair
        for criterion, bias in (("strict", -3), ("lenient", 3))
        for pair in simulate_pairs(
            QuestionDescription("q", YesNo.kind, "?", (), [criterion, None]),
            REFERENCE,
            SimulatedModel(skill=1.5, bias={"yes": bias}),
            2000,
        )
    ]
    groups = group_rows(pairs, lambda pair: get_group_keys(pair.question), 100).values()
    gaps = [measure_rules([Rule("yes", 0.85)], calibrate_second_half(group))[0].rate_gap for group in groups]
    assert gaps == pytest.approx([0, 0], abs=0.04)


@PARAMETRIZE_QUESTION
def test_models_from_one_distribution_end_no_further_apart(question):
    samples = (simulate_pairs(question, REFERENCE, REFERENCE, 100, seed) for seed in range(1, 21))
    transforms = [fit_group(sample, use_labels=False).transform for sample in samples]
    pairs = simulate_pairs(question, REFERENCE, REFERENCE, 300)
    rate_gap = measure_standard_rules(pairs).rate_gap
    changes = [
        measure_standard_rules(apply_transform(transform, pairs)).rate_gap - rate_gap for transform in transforms
    ]
    assert fmean(changes) <= 0


@pytest.mark.parametrize(("passed_count", "expected_to_pass"), [(30, True), (15, False)])
def test_equal_answers_pass_together_if_that_is_nearer_to_the_reference(passed_count, expected_to_pass):
    pairs = [
        AnswerPair(
            YES_NO_QUESTION, YesNoAnswer(0.9 if index < passed_count else 0.2), YesNoAnswer(1 if index < 40 else 0.7)
        )
        for index in range(100)
    ]
    fit = fit_group(pairs)
    assert (apply_transform(fit.transform, pairs)[0].candidate.probability >= 0.85) == expected_to_pass
    assert "exactly 0.00 or 1.00 on 40% of rows" in fit.warnings[0]


@pytest.mark.parametrize("kind", [Choice.kind, Score.kind])
def test_a_single_option_needs_no_map(kind):
    question = QuestionDescription("q", kind, "?", ["only"])
    answer = build_answer(question, [1.0])
    assert fit_group([AnswerPair(question, answer, answer, 0)] * 100).method == "identity"


def test_a_large_group_is_sampled():
    fit = fit_group(simulate_pairs(YES_NO_QUESTION, REFERENCE, REFERENCE, 1) * 30_000, use_labels=False)
    assert (fit.row_count, len(fit.uncalibrated_pairs), len(fit.held_out_pairs)) == (30_000, 10_000, 10_000)


@pytest.mark.parametrize(
    ("question_id", "rule"),
    [("yes_no", Rule("yes", 0.97)), ("yes_no", Rule("yes", 0.03, "<")), ("choice", Rule("top", 0.99))],
    ids=str,
)
def test_models_that_differ_only_beyond_the_standard_thresholds_get_a_map(question_id, rule):
    question, model = QUESTIONS_BY_ID[question_id], SimulatedModel(skill=2.5)

    def compress_tail(answer):
        """Map a top probability between 0.95 and 1 to one between 0.95 and 0.965."""
        if (top := max(answer.probabilities)) <= 0.95:
            return answer
        new_top = 0.95 + 0.3 * (top - 0.95)
        other = (1 - new_top) / (len(answer.probabilities) - 1)
        return build_answer(question, [new_top if value == top else other for value in answer.probabilities])

    pairs = [
        structs.replace(pair, candidate=compress_tail(pair.reference))
        for pair in simulate_pairs(question, model, model, 600)
    ]
    (result,) = measure_rules([rule], fit_group(pairs, use_labels=False).held_out_pairs)
    assert result.rate_gap <= 0.03

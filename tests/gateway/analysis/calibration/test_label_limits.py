"""Labels make a map stricter, and only on significant evidence."""

from statistics import fmean

import pytest
from msgspec import structs

from probity.decision.answers import YesNoAnswer, get_top_index, get_top_probability
from probity.gateway.analysis.actions import AnswerPair
from probity.gateway.analysis.calibration.map_fitting import fit_group
from probity.gateway.simulator.script import SimulatedModel
from tests.support.answer_pairs import CHOICE_QUESTION, YES_NO_QUESTION, apply_transform, simulate_pairs

REFERENCE = SimulatedModel(skill=1.2)
WEAKER = SimulatedModel(skill=0.9, overconfidence=2.5)
PARAMETRIZE_QUESTION = pytest.mark.parametrize("question", [YES_NO_QUESTION, CHOICE_QUESTION], ids=["yes_no", "choice"])


def compute_pass_and_error_rates(pairs, model, threshold):
    answers = [(getattr(pair, model), pair.label) for pair in pairs]
    errors = [get_top_index(answer) != label for answer, label in answers if get_top_probability(answer) >= threshold]
    return len(errors) / len(pairs), fmean(errors)


@PARAMETRIZE_QUESTION
@pytest.mark.slow
def test_a_weaker_model_passes_fewer_answers_at_the_reference_error_rate(question):
    fit = fit_group(simulate_pairs(question, REFERENCE, WEAKER, 2000))
    pairs = apply_transform(fit.transform, simulate_pairs(question, REFERENCE, WEAKER, 4000, seed=1))
    reference_rate, reference_error_rate = compute_pass_and_error_rates(pairs, "reference", 0.75)
    pass_rate, error_rate = compute_pass_and_error_rates(pairs, "candidate", 0.75)
    assert fit.method == "labels"
    assert error_rate <= reference_error_rate + 0.025
    assert 0.1 * reference_rate < pass_rate < reference_rate


@PARAMETRIZE_QUESTION
def test_labels_never_pass_more_answers(question):
    pairs = simulate_pairs(question, REFERENCE, WEAKER, 1000)
    by_shares, by_labels = (
        apply_transform(fit_group(pairs, use_labels=flag).transform, pairs) for flag in (False, True)
    )
    for threshold in (0.6, 0.7, 0.8, 0.9, 0.95):
        shares_count, labels_count = (
            sum(get_top_probability(pair.candidate) >= threshold for pair in rows) for rows in (by_shares, by_labels)
        )
        assert labels_count <= shares_count


@PARAMETRIZE_QUESTION
def test_labels_do_not_change_the_map_of_a_more_accurate_model(question):
    pairs = simulate_pairs(question, REFERENCE, SimulatedModel(skill=1.6), 500)
    assert fit_group(pairs).transform == fit_group(pairs, use_labels=False).transform


def test_three_errors_against_one_are_no_evidence():
    pairs = []
    for index in range(400):
        probability = (index + 0.5) / 400
        pairs.append(
            AnswerPair(YES_NO_QUESTION, YesNoAnswer(probability), YesNoAnswer(probability**0.3), int(index >= 200))
        )
    pairs[0:3] = [structs.replace(pair, candidate=YesNoAnswer(0.9999)) for pair in pairs[0:3]]
    pairs[3] = structs.replace(pairs[3], reference=YesNoAnswer(0.9999))
    assert fit_group(pairs).method == "shares"


@PARAMETRIZE_QUESTION
def test_the_top_answer_is_kept_if_matching_the_reference_adds_errors(question):
    reference = SimulatedModel(skill=1.5, bias={"yes": 3, "billing": 3})
    pairs = simulate_pairs(question, reference, SimulatedModel(skill=1.5, overconfidence=2), 500)
    top_indexes = [
        [get_top_index(pair.candidate) for pair in rows]
        for rows in (
            pairs,
            *(apply_transform(fit_group(pairs, use_labels=flag).transform, pairs) for flag in (True, False)),
        )
    ]
    assert top_indexes[0] == top_indexes[1] != top_indexes[2]


def test_a_less_accurate_model_gets_a_warning_if_labels_are_not_used():
    fit = fit_group(simulate_pairs(YES_NO_QUESTION, REFERENCE, SimulatedModel(skill=0.3), 200), use_labels=False)
    assert "less accurate" in fit.warnings[0]

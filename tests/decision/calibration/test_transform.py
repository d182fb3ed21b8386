"""Properties of calibrated answers, for fitted transforms and for any that a file can contain."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from probity.decision.answers import ChoiceAnswer, ScoreAnswer, YesNoAnswer
from probity.decision.calibration.curve import Curve
from probity.decision.calibration.transform import OptionCurves, Transform
from probity.decision.confidence import compute_normalized_confidence, compute_top_probability_confidence
from probity.decision.description import QuestionDescription
from probity.decision.request import Choice, Score, YesNo
from probity.decision.rounding import Tolerance
from probity.decision.usage import Usage
from probity.decision.verifier import ResultData, verify_again
from probity.gateway.analysis.actions import AnswerPair
from probity.gateway.analysis.calibration.transform_fitting import fit_transform
from tests.support.answer_pairs import build_answer

IDENTITY_CURVE = Curve([0, 1], [0, 1])
FRACTIONS = st.floats(0, 1) | st.sampled_from([0.0, 0.5, 1.0])
CURVES = st.lists(st.tuples(FRACTIONS, FRACTIONS), min_size=1, max_size=4).map(
    lambda knots: Curve(*map(sorted, zip(*knots, strict=True)))
)
TRANSFORMS = st.builds(
    Transform,
    yes=CURVES,
    options=st.none() | st.builds(OptionCurves, shared=CURVES, by_name=st.dictionaries(st.sampled_from("012"), CURVES)),
    top=CURVES,
    fills_zeros=st.booleans(),
    score=CURVES,
)
QUESTIONS = st.sampled_from(
    [QuestionDescription("q", YesNo.kind, "?")]
    + [
        QuestionDescription("q", kind, "?", list(map(str, range(count))))
        for kind in (Choice.kind, Score.kind)
        for count in (2, 3, 7, 40)
    ]
)
PROVIDERS = st.tuples(st.sampled_from([0, 0.3, 1, 5, 60, 3000]), st.sampled_from([2, 3, 400]))
"""The sharpness of a provider's distributions, and its decimal digits."""
FORMULAS = st.sampled_from([compute_top_probability_confidence, compute_normalized_confidence])


def generate_answer(rng, question, sharpness, digits):
    """Return a random answer with a provider's rounding: the sum may differ from 1, and the choice from the maximum."""
    weights = [rng.random() ** sharpness + 1e-300 for _ in question.options or range(2)]
    exact = build_answer(question, [weight / sum(weights) for weight in weights])
    probabilities = [round(probability, digits) for probability in exact.probabilities]
    if type(exact) is YesNoAnswer:
        return YesNoAnswer(probabilities[1])
    if not Tolerance().allows_sum(probabilities):
        return generate_answer(rng, question, sharpness, digits + 1)
    if type(exact) is ScoreAnswer:
        return ScoreAnswer(round(exact.score, digits), probabilities)
    near_top = [index for index in range(len(weights)) if Tolerance().allows_choice(probabilities, index)]
    return ChoiceAnswer(rng.choice(near_top), probabilities)


def assert_verifies(description, answer):
    if description.type == Score.kind:
        question = Score("q", "?", {}, description.options, description.options)
    else:
        question = (
            Choice("q", "?", {}, dict.fromkeys(description.options)) if description.options else YesNo("q", "?", {})
        )
    usage, tolerances = Usage(provider="", basis=""), frozenset([Tolerance(rounding=0)])
    result_data = ResultData(model="m", answers=(answer,), usage=usage, tolerances=tolerances)
    assert verify_again([question], result_data).answers == (answer,)


def get_scalar(answer):
    return answer.score if type(answer) is ScoreAnswer else answer.probability


def assert_properties(transform, question, answers, formula):
    calibrated = [transform.apply(answer, question.options, formula) for answer in answers]
    for answer in calibrated:
        assert_verifies(question, answer)
        assert answer.confidence == formula(answer)
    if question.type != Choice.kind:
        outputs = [
            output for _, output in sorted(zip(map(get_scalar, answers), map(get_scalar, calibrated), strict=True))
        ]
        assert outputs == sorted(outputs)


@given(st.integers(), QUESTIONS, PROVIDERS, TRANSFORMS, FORMULAS)
def test_any_transform_gives_verified_and_monotone_answers(seed, question, provider, transform, formula):
    rng = random.Random(seed)
    assert_properties(transform, question, [generate_answer(rng, question, *provider) for _ in range(10)], formula)


@given(st.integers(), QUESTIONS, st.tuples(PROVIDERS, PROVIDERS, PROVIDERS), st.booleans(), FORMULAS)
def test_a_fitted_transform_gives_verified_and_monotone_answers(seed, question, providers, keeps_top_answer, formula):
    rng = random.Random(seed)
    *fitted, served = ([generate_answer(rng, question, *provider) for _ in range(50)] for provider in providers)
    pairs = [AnswerPair(question, *answers) for answers in zip(*fitted, strict=True)]
    assert_properties(fit_transform(pairs, keeps_top_answer=keeps_top_answer), question, served[:20], formula)


@given(st.integers(), QUESTIONS.filter(lambda question: question.type == Choice.kind), PROVIDERS, TRANSFORMS)
def test_without_named_curves_a_choice_keeps_its_top_answer(seed, question, provider, transform):
    transform = structs.replace(transform, options=transform.options and OptionCurves(shared=transform.options.shared))
    answer = generate_answer(random.Random(seed), question, *provider)
    assert transform.apply(answer, question.options, compute_normalized_confidence).chosen == answer.chosen


def apply_top(top, probabilities, **fields):
    transform = Transform(top=Curve([0], [top]), **fields)
    return transform.apply(ChoiceAnswer(0, probabilities), "abc", compute_normalized_confidence).probabilities


def test_lowering_the_top_probability_keeps_zeros():
    assert apply_top(0.6, [0.99, 0.01, 0]) == pytest.approx([0.6, 0.4, 0])


def test_a_certain_answer_is_lowered_only_while_its_zeros_stay_below_a_hundredth():
    assert apply_top(0.78, [1, 0, 0]) == pytest.approx([0.982, 0.009, 0.009])


def test_fills_zeros_lowers_a_certain_answer_fully():
    assert apply_top(0.78, [1, 0, 0], fills_zeros=True) == pytest.approx([0.78, 0.11, 0.11])


def test_a_tie_is_resolved_for_the_chosen_option():
    assert apply_top(0.7, [0.5, 0.5, 0]) == pytest.approx([0.7, 0.3, 0])


@pytest.mark.parametrize(("options", "expected_chosen"), [([True, False], 1), ([False, True], 0), (["x", "y"], 0)])
def test_options_are_matched_by_name_and_unknown_ones_use_the_shared_curve(options, expected_chosen):
    curves = OptionCurves(shared=IDENTITY_CURVE, by_name={"true": Curve([0, 1], [0, 0.1])})
    transform = Transform(options=curves, top=IDENTITY_CURVE)
    answer = transform.apply(ChoiceAnswer(0, [0.6, 0.4]), options, compute_normalized_confidence)
    assert answer.chosen == expected_chosen


def test_a_single_option_is_unchanged():
    answer = ChoiceAnswer(0, [1.0])
    assert Transform(top=Curve([0], [0.5])).apply(answer, ["a"], compute_normalized_confidence) is answer

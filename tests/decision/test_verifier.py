"""The verifier's rules for distributions, boxes and usage, and its rounding tolerances."""

import math
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import structs

from probity.decision.answers import ChoiceAnswer, Refusal, ScoreAnswer, YesNoAnswer
from probity.decision.confidence import compute_normalized_confidence, compute_top_probability_confidence
from probity.decision.errors import VerificationError
from probity.decision.jsontext import parse_document
from probity.decision.request import Box, Choice, Score, YesNo
from probity.decision.rounding import Tolerance
from probity.decision.usage import Usage, sum_usage
from probity.decision.verifier import UnverifiedAnswer, UnverifiedReply, Verified, verify_again, verify_reply

INFERRED, ROUNDED, EXACT, USAGE = Tolerance(), Tolerance(0.01), Tolerance(0), Usage(provider="p", basis="b")
YES_NO, BOX = YesNo("q", "?", {}), Box("q", "?", {})


def find_violated_rule(question, answer, tolerance=INFERRED):
    """Return the name of the rule that `answer` violates, or None."""
    try:
        verify_reply([question], UnverifiedReply("m", [answer], USAGE), tolerance)
    except VerificationError as error:
        return error.rule
    return None


def build_choice(probabilities, chosen=None, **fields):
    probabilities_by_option = {f"o{index}": p for index, p in enumerate(probabilities)}
    chosen = probabilities.index(max(probabilities)) if chosen is None else chosen
    return Choice("q", "?", {}, dict.fromkeys(probabilities_by_option)), UnverifiedAnswer(
        "choice", f"o{chosen}", probabilities=probabilities_by_option, **fields
    )


def build_score(probabilities, value, **fields):
    levels = [f"l{index}" for index in range(len(probabilities))]
    probabilities_by_level = {str(index): p for index, p in enumerate(probabilities)}
    return Score("q", "?", {}, levels, levels), UnverifiedAnswer(
        "score", value, probabilities=probabilities_by_level, **fields
    )


@pytest.mark.parametrize(
    ("case", "expected_rule"),
    [
        (build_choice([0.33, 0.33, 0.33]), None),
        (build_choice([0.34, 0.34, 0.33]), None),
        (build_choice([0.33, 0.33, 0.32]), "sum"),
        (build_choice([0.5, 0.49]), None),
        (build_choice([0.5, 0.48]), "sum"),
        (build_choice([0.5, 0.495]), "sum"),
        (build_choice([0.50004, 0.50004]), None),
        (build_choice([0.5001, 0.5001]), "sum"),
        (build_choice([0.98] + [0.0] * 219), None),
        (build_choice([0.97] + [0.0] * 219), "sum"),
        (build_choice([0.4] + [0.0] * 219), "sum"),
        (build_choice([0.0] * 220), "sum"),
        (build_choice([0.33000001311302185] * 3), None),
        (build_choice([1, 0]), None),
        (build_choice([0.45, 0.44, 0.11], 1), None),
        (build_choice([0.45, 0.43, 0.12], 1), "choice"),
        (build_choice([0.451, 0.449, 0.1], 1), "choice"),
        (build_choice([0.50000005, 0.49999995], 1), None),
        (build_choice([0.5, 0.5], 1), None),
        (build_choice([0.5, 0.5], 2), "choice"),
        (build_choice([1.2, -0.2]), "range"),
        (build_choice([0.5, 0.5], confidence=1.01), "range"),
        (build_choice([0.5, 0.5], confidence=None), "range"),
        (build_score([0.8, 0.2, 0], 0.21), None),
        (build_score([0.8, 0.2, 0], 0.22), None),
        (build_score([0.8, 0.2, 0], 0.23), "score"),
        (build_score([0.8, 0.2, 0], 0.19), None),
        (build_score([0.8, 0.2, 0], 0.18), "score"),
        (build_score([0.8, 0.2, 0], 1.9), "score"),
        (build_score([0.805, 0.195, 0], 0.19505), None),
        (build_score([0.805, 0.195, 0], 0.196), "score"),
        (build_score([0.1, 0.1, 0.1, 0.7], 2.43), None),
        (build_score([0.1, 0.1, 0.1, 0.7], 2.44), "score"),
        (build_score([0.1, 0.1, 0.1, 0.7], 2.37), None),
        (build_score([0.1, 0.1, 0.1, 0.7], 2.36), "score"),
        (build_score([0.45, 0.1, 0.45], 1.03), None),
        (build_score([0.45, 0.11, 0.44], 1.02), None),
        (build_score([1, 0], -0.004), "range"),
        (build_score([0, 1], 1.004), "range"),
        (build_score([0, 1], True), "range"),
        (build_score([0, 1], "1"), "range"),
        (build_score([0, 1], math.nan), "range"),
        (build_score([0, 1], 1, legend={"1": "l1", "0": "l0"}), None),
        (build_score([0, 1], 1, legend={"0": "l1", "1": "l0"}), "legend"),
        (build_score([0, 1], 1, legend={"0": "l0"}), "legend"),
    ],
)
def test_rules_at_their_boundary_values(case, expected_rule):
    assert find_violated_rule(*case, ROUNDED) == expected_rule


FOUR_DECIMALS = [0.0175, 0.0024, 0.8948, 0.0704, 0.0149]


@pytest.mark.parametrize(
    ("case", "expected_rule"),
    [
        (build_score(FOUR_DECIMALS, 2.0627), None),
        (build_score(FOUR_DECIMALS, 2.0629), None),
        (build_score(FOUR_DECIMALS, 2.0727), "score"),
        (build_score(FOUR_DECIMALS, 2.0527), "score"),
        (build_choice([0.333] * 3), None),
        (build_choice([0.333, 0.333, 0.332]), "sum"),
        (build_choice([0.451, 0.449, 0.1], 1), "choice"),
        (build_choice([0.33] * 3), None),
        (build_choice([0.97] + [0.0] * 219), "sum"),
        (build_choice([0.901] + [0.0] * 254), None),
        (build_choice([0.801] + [0.0] * 254), "sum"),
        (build_choice([0.501, 0.502] + [0.0] * 253), "sum"),
        (build_choice([0.9801] + [0.0] * 254), "sum"),
        (build_choice([1 / 3, 1 / 3, 0.33]), "sum"),
    ],
)
def test_rounding_step_is_inferred_for_each_answer(case, expected_rule):
    assert find_violated_rule(*case) == expected_rule


def test_configured_step_disables_inference_and_caps_the_sum_error():
    assert find_violated_rule(*build_choice([0.333] * 3), ROUNDED) == "sum"
    assert find_violated_rule(*build_choice([0.901] + [0.0] * 254), Tolerance(0.001)) == "sum"
    assert find_violated_rule(*build_choice([0.901] + [0.0] * 254), Tolerance(None, 0.02)) == "sum"


@pytest.mark.parametrize("tolerance", [INFERRED, ROUNDED, EXACT])
def test_a_score_exactly_epsilon_from_its_mean_passes(tolerance):
    for index in range(1, 1000):
        p = index / 1001
        for shift in (-0.0001, 0.0001):
            assert find_violated_rule(*build_score([1 - p, 0, p], 2 * p + shift), tolerance) is None
    assert all(
        find_violated_rule(*build_score([0] * top + [1], top + 0.0001), tolerance) is None for top in range(1, 255)
    )


@pytest.mark.parametrize(
    ("outcomes", "expected_rule"),
    [
        ({"true": 0.9, "false": 1 - 0.9}, None),
        ({"true": 0.9034, "false": 0.0966}, None),
        ({"maybe": 0.5}, None),
        ({"true": 0.1, "false": 0.7}, "yes_no"),
        ({"true": 0.9, "false": 0.12}, "yes_no"),
        ({True: 0.1, False: 0.9}, "yes_no"),
        ({"Yes": 0.5}, "yes_no"),
        ({"true": "0.9"}, "range"),
    ],
)
def test_a_yes_no_answer_agrees_with_its_own_distribution(outcomes, expected_rule):
    assert find_violated_rule(YES_NO, UnverifiedAnswer("yes/no", 0.9, probabilities=outcomes)) == expected_rule


@pytest.mark.parametrize(
    ("level", "expected_rule"), [(1, None), ("1", None), ("l1", None), (0, "level"), ("l0", "level"), (7, "level")]
)
def test_score_level_must_be_the_most_probable(level, expected_rule):
    assert find_violated_rule(*build_score([0.2, 0.8], 0.8, level=level)) == expected_rule


@pytest.mark.parametrize(
    ("text", "expected_rule"), [('{"a": 0.5, "b": "é"}', None), ('{"a": 0.6, "b": "é"}', "legend"), ("{", "legend")]
)
def test_a_legend_may_hold_a_json_level_as_text(text, expected_rule):
    levels = parse_document('[{"b": "é", "a": 0.50}, "more"]'.encode()).value
    answer = UnverifiedAnswer("score", 0, probabilities={"0": 1, "1": 0}, legend={"0": text, "1": "more"})
    assert find_violated_rule(Score("q", "?", {}, levels, levels), answer) == expected_rule


@pytest.mark.parametrize(
    "case", [build_choice([0.33, 0.33, 0.33]), build_choice([0.45, 0.44, 0.11], 1), build_score([0.8, 0.2, 0], 0.21)]
)
def test_zero_rounding_rejects_rounded_answers(case):
    assert find_violated_rule(*case, EXACT) is not None


def test_max_sum_error_raises_the_cap():
    assert find_violated_rule(*build_choice([0.01] * 95), Tolerance(0.01, 0.05)) is None


@pytest.mark.parametrize("value", [math.nan, math.inf, -0.01, 1.01, "0.5", True, False, None, [0.5]])
def test_only_a_number_from_0_to_1_is_a_probability(value):
    assert find_violated_rule(YES_NO, UnverifiedAnswer("yes/no", value)) == "range"
    assert find_violated_rule(*build_choice([value, 0.5], 1)) == "range"
    assert (
        find_violated_rule(BOX, UnverifiedAnswer("box", {"top": 0, "bottom": 1, "left": 0, "right": value})) == "range"
    )


def test_a_distribution_covers_the_options_exactly():
    question, _ = build_choice([1, 0])
    for probabilities in (None, [1, 0], {"o0": 1}, {"o0": 1, "o2": 0}, {"o0": 1, "o1": 0, "o2": 0}):
        assert find_violated_rule(question, UnverifiedAnswer("choice", "o0", probabilities=probabilities)) == "coverage"


def test_options_are_typed():
    question = Choice("q", "?", {}, {True: None, "true": None})
    probabilities = {"true": 0.1, True: 0.9}
    assert find_violated_rule(question, UnverifiedAnswer("choice", True, probabilities=probabilities)) is None
    for invalid_choice in ("true", 1, [True]):
        assert (
            find_violated_rule(question, UnverifiedAnswer("choice", invalid_choice, probabilities=probabilities))
            == "choice"
        )


def test_a_legend_with_floats_matches_the_request():
    levels = parse_document(b'[{"up_to": 0.50}, "more"]').value
    answer = UnverifiedAnswer("score", 0, probabilities={"0": 1, "1": 0}, legend={"0": {"up_to": 0.5}, "1": "more"})
    assert find_violated_rule(Score("q", "?", {}, levels, levels), answer) is None


@pytest.mark.parametrize(
    ("box", "expected_rule"),
    [
        ({"top": 0.2, "bottom": 0.2, "left": 0, "right": 1}, None),
        ({"top": 0.3, "bottom": 0.2, "left": 0, "right": 1}, "box"),
        ({"top": 0, "bottom": 1, "left": 0.6, "right": 0.5}, "box"),
        ({"top": 0, "bottom": 1, "left": 0}, "range"),
        (None, "box"),
    ],
)
def test_box_edges_must_be_present_and_ordered(box, expected_rule):
    assert find_violated_rule(BOX, UnverifiedAnswer("box", box, None)) == expected_rule


def test_an_answer_must_be_of_its_questions_type():
    assert find_violated_rule(YES_NO, UnverifiedAnswer("score", 0.5)) == "type"


@pytest.mark.parametrize(
    ("reply", "expected_rule"),
    [(UnverifiedReply("m", [], USAGE), "answers"), (UnverifiedReply(7, [Refusal()], USAGE), "model")],
)
def test_reply_needs_a_model_name_and_every_answer(reply, expected_rule):
    with pytest.raises(VerificationError) as raised:
        verify_reply([YES_NO], reply, ROUNDED)
    assert raised.value.rule == expected_rule


@pytest.mark.parametrize(
    "counts",
    [
        {"input_tokens": -1},
        {"input_tokens": 5.0},
        {"input_tokens": True},
        {"output_tokens": "5"},
        {"cached_tokens": 2**60},
        {"input_tokens": 5, "output_tokens": 1, "total_tokens": 7},
        {"input_tokens": 5, "total_tokens": 4},
        {"input_tokens": 5, "cached_tokens": 6},
        {"input_tokens": 5, "cache_write_tokens": 6},
        {"output_tokens": 0, "reasoning_tokens": 1},
        {"input_tokens": 5, "by_modality": [("text", 4)]},
        {"by_modality": [("text", -4)]},
        {"cost": -0.1},
        {"cost": "0.1"},
    ],
)
def test_invalid_usage_is_rejected(counts):
    with pytest.raises(VerificationError):
        Usage(provider="p", basis="b", **counts)


def test_usage_is_summed_only_where_every_term_is_known():
    total = sum_usage(
        [
            Usage(provider="a", basis="x", input_tokens=5, output_tokens=1, cached_tokens=2, cost=0.5),
            Usage(provider="b", basis="x", input_tokens=7, output_tokens=0, total_tokens=9, other_tokens=[2]),
        ]
    )
    assert total == Usage(
        provider="a+b", basis="x", input_tokens=12, output_tokens=1, total_tokens=15, other_tokens=[2]
    )


def test_only_the_verifier_can_construct_a_result():
    result = verify_reply([YES_NO], UnverifiedReply("m", [UnverifiedAnswer("yes/no", 0.5)], USAGE), ROUNDED)
    with pytest.raises(TypeError):
        Verified(**structs.asdict(result.to_result_data()), seal=(object(), result.answers))
    with pytest.raises(TypeError):
        structs.replace(result, answers=(YesNoAnswer(2),))


@pytest.mark.parametrize(
    "modified_answers",
    [
        (),
        (ChoiceAnswer(0, [0.6, 0.3]),),
        (ChoiceAnswer(1, [0.6, 0.4]),),
        (ChoiceAnswer(2, [0.6, 0.4]),),
        (ChoiceAnswer(0, [0.6, 0.4, 0.0]),),
        (ChoiceAnswer(0, [0.6, 0.4], 1.5),),
        (ScoreAnswer(0.4, [0.6, 0.4]),),
    ],
)
def test_modified_answers_are_verified_again(modified_answers):
    question, answer = build_choice([0.6, 0.4])
    result = verify_reply([question], UnverifiedReply("m", [answer], USAGE), ROUNDED)
    assert verify_again([question], result.to_result_data()) == result
    with pytest.raises(VerificationError):
        verify_again([question], result.to_result_data(answers=modified_answers))


def test_parts_from_different_models_cannot_be_concatenated():
    first, second = (verify_reply([YES_NO], UnverifiedReply(model, [Refusal()], USAGE), ROUNDED) for model in "ab")
    with pytest.raises(VerificationError):
        first.concatenate_parts([second])


def test_confidence_formulas():
    levels = ScoreAnswer(0.48, [0.56, 0.40, 0.04])
    assert compute_normalized_confidence(levels) == pytest.approx(0.28)
    assert compute_top_probability_confidence(levels) == pytest.approx(0.56)
    assert compute_normalized_confidence(ChoiceAnswer(0, [0.7, 0.2, 0.1])) == pytest.approx(0.55)
    assert compute_normalized_confidence(ChoiceAnswer(0, [1])) == 1
    assert compute_normalized_confidence(ChoiceAnswer(0, [0.33] * 3)) == 0
    assert compute_normalized_confidence(YesNoAnswer(0.2)) is None
    assert compute_top_probability_confidence(YesNoAnswer(0.2)) == 0.8


@st.composite
def generate_rounded_distribution(draw, max_size):
    """Draw an exact distribution and its two-decimal form, whose sum is corrected to within 0.02 of 1."""
    weights = draw(st.lists(st.floats(0.001, 1).map(lambda weight: weight**4), min_size=2, max_size=max_size))
    exact = [weight / sum(weights) for weight in weights]
    percentages = [round(100 * p) for p in exact]
    remainder = 100 - sum(percentages)
    if abs(remainder) > 1 or draw(st.booleans()):
        order = sorted(range(len(exact)), key=lambda index: (percentages[index] - 100 * exact[index]) * remainder)
        for index in order[: abs(remainder)] if len(exact) > 10 else [exact.index(max(exact))][: abs(remainder)]:
            percentages[index] += 1 if remainder > 0 else -1
    assume(abs(sum(percentages) - 100) <= 2)
    return exact, [percentage / 100 for percentage in percentages]


def compute_mean_level(probabilities):
    return sum(level * p for level, p in enumerate(probabilities))


@given(generate_rounded_distribution(255))
def test_rounded_choices_pass(distributions):
    exact, rounded = distributions
    assert find_violated_rule(*build_choice(rounded, exact.index(max(exact)))) is None
    assert find_violated_rule(*build_choice(exact), EXACT) is None


@given(generate_rounded_distribution(10))
def test_rounded_scores_pass(distributions):
    exact, rounded = distributions
    assert find_violated_rule(*build_score(rounded, round(compute_mean_level(exact), 2))) is None


@given(generate_rounded_distribution(255), st.floats(0, 0.95))
def test_scaled_distributions_fail(distributions, factor):
    assert find_violated_rule(*build_choice([p * factor for p in distributions[1]])) == "sum"


@given(generate_rounded_distribution(5), st.floats(0.15, 3), st.sampled_from([-1, 1]))
def test_shifted_scores_fail(distributions, shift, direction):
    exact, rounded = distributions
    assert find_violated_rule(*build_score(rounded, round(compute_mean_level(exact) + direction * shift, 2))) in (
        "score",
        "range",
    )


@given(generate_rounded_distribution(255), st.data())
def test_choice_below_the_top_probability_fails(distributions, data):
    rounded = distributions[1]
    lower_indexes = [index for index, p in enumerate(rounded) if p < max(rounded) - 0.015]
    assume(lower_indexes)
    assert find_violated_rule(*build_choice(rounded, data.draw(st.sampled_from(lower_indexes)))) == "choice"


@st.composite
def generate_distribution_at_any_precision(draw):
    """Draw (exact, rounded, decimals). The sum is corrected at two decimals; finer values are rounded independently."""
    decimals, size = draw(st.integers(2, 6)), draw(st.integers(2, 10) | st.integers(11, 255))
    rng, sharpness = random.Random(draw(st.integers())), draw(st.sampled_from([0.1, 1, 3, 8]))
    weights = [math.exp(rng.gauss(0, sharpness)) for _ in range(size)]
    exact = [weight / math.fsum(weights) for weight in weights]
    if decimals > 2:
        return exact, [round(p, decimals) for p in exact], decimals
    percentages = [int(100 * p) for p in exact]
    for index in sorted(range(size), key=lambda index: percentages[index] - 100 * exact[index])[
        : 100 - sum(percentages)
    ]:
        percentages[index] += 1
    return exact, [percentage / 100 for percentage in percentages], decimals


def find_coarsest_step(probabilities):
    """Trailing zeros are not observable, so the result can be coarser than the model's real step."""
    return next(10**-decimals for decimals in range(2, 7) if all(round(p, decimals) == p for p in probabilities))


@pytest.mark.slow
@settings(max_examples=600)
@given(generate_distribution_at_any_precision())
def test_correct_rounding_passes_at_any_precision(sample):
    exact, rounded, decimals = sample
    assert find_violated_rule(*build_choice(rounded, exact.index(max(exact)))) is None
    assert find_violated_rule(*build_score(rounded, round(compute_mean_level(exact), decimals))) is None


@pytest.mark.slow
@settings(max_examples=600)
@given(generate_distribution_at_any_precision(), st.sampled_from([-1, 1]))
def test_a_sum_or_score_far_outside_its_tolerance_fails_at_any_precision(sample, direction):
    exact, rounded, decimals = sample
    size, step = len(exact), find_coarsest_step(rounded)
    shift = 2 * (step * size * size / 2 + step) + 0.001
    assert find_violated_rule(
        *build_score(rounded, round(compute_mean_level(exact) + direction * shift, decimals))
    ) in ("score", "range")

    # Remove mass from the largest values, or add it to the smallest. All values remain multiples of the step.
    shifted, remaining_mass = (
        sorted(rounded, reverse=direction < 0),
        (0.05 if decimals == 2 else 2 * size * 10**-decimals + 0.002),
    )
    for index, p in enumerate(shifted):
        shifted[index] = round(min(1, max(0, p + direction * remaining_mass)), decimals)
        remaining_mass -= abs(shifted[index] - p)
    assume(decimals == 2 or find_coarsest_step(shifted) == 10**-decimals)
    assert find_violated_rule(*build_choice(shifted)) == "sum"

"""Reading and writing calibration files, and migrating version 1."""

import json
from bisect import bisect_right

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probity.decision.answers import ChoiceAnswer, YesNoAnswer
from probity.decision.calibration.curve import Curve
from probity.decision.calibration.file import format_calibration, read_calibration
from probity.decision.calibration.format import Calibration, GroupMap
from probity.decision.calibration.transform import Transform
from probity.decision.confidence import compute_normalized_confidence
from probity.decision.description import QuestionDescription
from probity.decision.groups import GroupKey, get_group_keys
from tests.support.processes import REPOSITORY_ROOT

RELEASED_FILE = (REPOSITORY_ROOT / "tests/fixtures/release_0_2_0/calibration.json").read_bytes()
RELEASED_CURVES = [curve for item in json.loads(RELEASED_FILE)["maps"] for curve in item["curves"].values()]
HUNDREDTHS = st.integers(0, 100).map(lambda step: step / 100)
VERSION_1_CURVES = st.sampled_from(RELEASED_CURVES) | st.lists(
    st.tuples(HUNDREDTHS, HUNDREDTHS), min_size=1, max_size=12
).map(lambda knots: list(zip(*map(sorted, zip(*knots, strict=True)), strict=True)))
PROBABILITIES = [step / 200 for step in range(201)] + [0.499999, 0.500001, 0.123456789, 0.987654321, 1e-9, 1 - 1e-9]
CALIBRATION = Calibration(
    reference_target="a/reference",
    maps=[
        GroupMap(
            target="b/fallback",
            model="fallback-1",
            reference_model="reference-1",
            group=GroupKey("name", "yes/no", 0, "doc_#"),
            name="[\n1,   2]",
            method="shares",
            row_count=100,
            transform=Transform(yes=Curve([0.0, 1e-7, 1.0], [0.0, 0.5, 1.0])),
        )
    ],
)


def evaluate_version_1_curve(curve, probability, option_count):
    """The function of release 0.2.0, as the oracle."""
    index = bisect_right(list(map(tuple, curve)), (probability + 1e-13, 2))
    x, y = curve[index - 1] if index else curve[0]
    if 0 < index < len(curve):
        next_x, next_y = curve[index]
        y += (next_y - y) * max(0, probability - x) / (next_x - x)
    return max(int(y * 10_000 + 1e-9), 10_000 // option_count + 1) / 10_000


def migrate_curves(question_type, **curves):
    document = json.loads(RELEASED_FILE)
    document["maps"] = [document["maps"][0] | {"type": question_type, "curves": curves}]
    return read_calibration(json.dumps(document).encode()).maps[0].transform


@given(VERSION_1_CURVES, VERSION_1_CURVES)
def test_version_1_gives_the_same_yes_probabilities(yes_curve, no_curve):
    def compute_expected(probability):
        if probability < 0.5:
            return round(1 - evaluate_version_1_curve(no_curve, 1 - probability, 2), 4)
        return evaluate_version_1_curve(yes_curve, probability, 2) if probability > 0.5 else 0.5

    transform = migrate_curves("yes/no", yes=yes_curve, no=no_curve)
    answers = [transform.apply(YesNoAnswer(value), (), compute_normalized_confidence) for value in PROBABILITIES]
    assert [answer.probability for answer in answers] == list(map(compute_expected, PROBABILITIES))


@given(VERSION_1_CURVES, st.sampled_from([0, 0.3, 0.5]))
def test_version_1_gives_the_same_top_probabilities(curve, third_share):
    transform = migrate_curves("choice", top=curve)
    distributions = [[value, (1 - value) * (1 - third_share), (1 - value) * third_share] for value in PROBABILITIES]
    answers = [ChoiceAnswer(values.index(max(values)), values) for values in distributions]
    calibrated = [transform.apply(answer, "abc", compute_normalized_confidence) for answer in answers]
    assert [(answer.chosen, max(answer.probabilities)) for answer in calibrated] == [
        (answer.chosen, evaluate_version_1_curve(curve, max(answer.probabilities), 3)) for answer in answers
    ]


@pytest.mark.parametrize(
    ("instructions", "options", "expected_to_match"),
    [
        ("Which\n team? ", ["sales", "billing", "technical"], True),
        ("Which team?", ["sales", "billing", "other"], False),
        ("Which queue?", ["sales", "billing", "technical"], False),
    ],
)
def test_version_1_matches_by_instructions_and_option_names(instructions, options, expected_to_match):
    calibration = read_calibration(RELEASED_FILE)
    question = QuestionDescription("renamed", "choice", instructions, options, ["any", "criteria", None])
    keys = calibration.list_lookup_keys(question, get_group_keys(question))
    assert (calibration.maps[1].group in keys) == expected_to_match


def test_a_file_round_trips():
    content = format_calibration(CALIBRATION)
    assert read_calibration(content) == read_calibration(b"\xef\xbb\xbf" + content)
    assert format_calibration(read_calibration(content)) == content


def test_a_curve_is_written_on_two_lines_and_text_is_unchanged():
    content = format_calibration(CALIBRATION)
    assert b'"y": [0.0, 0.5, 1.0]\n' in content
    assert read_calibration(content).maps[0].name == CALIBRATION.maps[0].name


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b'"version": 2', b'"version": 3', "has version 3"),
        (b"0.0, 0.5, 1.0", b"0.6, 0.5, 1.0", "must be non-decreasing"),
        (b"0.0, 0.5, 1.0", b"0.0, 1.0", "must have the same length"),
        (b"0.0, 0.5, 1.0", b"0.0, 0.5, 1.1", "<= 1"),
        (b'"yes":', b'"maybe":', "unknown field `maybe`"),
    ],
)
def test_an_invalid_file_names_the_cause(old, new, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_calibration(format_calibration(CALIBRATION).replace(old, new))

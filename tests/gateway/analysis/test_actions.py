import pytest

from probity.decision.answers import ChoiceAnswer
from probity.decision.description import QuestionDescription
from probity.gateway.analysis.actions import AnswerPair, measure_rules
from probity.gateway.analysis.rules import Rule


def build_pair(name, options, *distributions):
    answers = (ChoiceAnswer(values.index(max(values)), values) for values in distributions)
    return AnswerPair(QuestionDescription(name, "choice", None, options), *answers)


PAIRS = [
    build_pair("topic", ["spam", "ham"], [0.9, 0.1], [0.4, 0.6]),
    build_pair("topic", ["ham", "spam"], [0.8, 0.2], [0.5, 0.5]),
    build_pair("topic", ["ham", "eggs", "toast"], [0.7, 0.2, 0.1], [0.7, 0.2, 0.1]),
    build_pair("other", ["spam"], [1.0], [1.0]),
]


@pytest.mark.parametrize(
    ("rule", "expected_counts"),
    [
        (Rule("option", 0.5, ">=", "spam"), (3, 2, 2, 2)),
        (Rule("option", 0.5, ">=", "spam", "topic"), (2, 1, 1, 2)),
        (Rule("option", 0.5, ">", "spam", "topic"), (2, 1, 0, 1)),
        (Rule("option", 0.5, "<=", "spam", "top*"), (2, 1, 2, 1)),
        (Rule("option", 0.75), (8, 3, 1, 2)),
        (Rule("margin", 0.4), (4, 4, 2, 2)),
        (Rule("top", 0.65, "<"), (4, 0, 2, 2)),
    ],
)
def test_actions_are_counted_by_option_name(rule, expected_counts):
    (result,) = measure_rules([rule], PAIRS)
    assert (result.row_count, result.reference_count, result.candidate_count, result.differing_count) == expected_counts


def test_rule_without_values_has_no_result():
    assert measure_rules([Rule("confidence", 0.5), Rule("option", 0.5, option="absent")], PAIRS) == []

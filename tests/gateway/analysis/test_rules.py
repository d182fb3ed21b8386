import pytest

from probity.decision.description import QuestionDescription
from probity.gateway.analysis.rules import Rule, RuleError, list_standard_rules, parse_rule, resolve_rules


def build_choice(name, *options):
    return QuestionDescription(name, "choice", None, options)


QUESTIONS = [
    QuestionDescription("fraud", "yes/no", None),
    QuestionDescription("is it > $5.00?", "yes/no", None),
    QuestionDescription("doc_7", "yes/no", None),
    QuestionDescription("urgency", "score", None, ["low", "score", "high", "now"]),
    QuestionDescription("score", "score", None, ["low", "high"]),
    QuestionDescription("cat", "box", None),
    QuestionDescription("topic.spam", "yes/no", None),
    build_choice("topic", "self harm", "score", "margin", "v1.2", "spam", True),
    build_choice("topic", "rare", "spam"),
    build_choice("app.team", "billing", "tech"),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fraud>=0.85", Rule("yes", 0.85, ">=", None, "fraud")),
        (" fraud.probability < .2 ", Rule("yes", 0.2, "<", None, "fraud")),
        ("fraud.no>0.9", Rule("option", 0.9, ">", "no", "fraud")),
        ("is it > $5.00?<=0.5", Rule("yes", 0.5, "<=", None, "is it > $5.00?")),
        ("doc_*>=0.5", Rule("yes", 0.5, ">=", None, "doc_*")),
        ("doc_#>=0.5", Rule("yes", 0.5, ">=", None, "doc_#")),
        ("urgency>=2.5", Rule("score", 2.5, ">=", None, "urgency")),
        ("urgency.score>=2.5", Rule("score", 2.5, ">=", None, "urgency")),
        ("urgency[score]>=0.5", Rule("option", 0.5, ">=", "score", "urgency")),
        ("urgency.3>=0.5", Rule("option", 0.5, ">=", "3", "urgency")),
        ("score.score>=0.5", Rule("score", 0.5, ">=", None, "score")),
        ("topic>=0.5", Rule("top", 0.5, ">=", None, "topic")),
        ("topic.self harm>=0.05", Rule("option", 0.05, ">=", "self harm", "topic")),
        ("topic.score>=0.5", Rule("option", 0.5, ">=", "score", "topic")),
        ("topic.margin>=0.5", Rule("option", 0.5, ">=", "margin", "topic")),
        ("margin(topic)>=0.5", Rule("margin", 0.5, ">=", None, "topic")),
        ("topic.v1.2>=0.5", Rule("option", 0.5, ">=", "v1.2", "topic")),
        ("topic.true>=0.5", Rule("option", 0.5, ">=", "true", "topic")),
        ("topic.rare>=0.5", Rule("option", 0.5, ">=", "rare", "topic")),
        ("topic.spam>=0.5", Rule("yes", 0.5, ">=", None, "topic.spam")),
        ("topic[spam]>=0.5", Rule("option", 0.5, ">=", "spam", "topic")),
        ("app.team.billing>=0.5", Rule("option", 0.5, ">=", "billing", "app.team")),
        ("app.team.confidence>=0.5", Rule("confidence", 0.5, ">=", None, "app.team")),
    ],
)
@pytest.mark.parametrize("questions", [QUESTIONS, QUESTIONS[::-1]], ids=["forward", "reversed"])
def test_expression_resolves_to_its_rule(text, expected, questions):
    assert resolve_rules([parse_rule(text)], iter(questions)) == [expected]


@pytest.mark.parametrize("text", ["fraud", "fraud=0.5", ">=0.5", "fraud>=", "fraud>=high", "fraud>=nan", "fraud>>1"])
def test_malformed_rule_is_an_error(text):
    with pytest.raises(RuleError, match="expected a question"):
        parse_rule(text)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("froud>=0.5", "no question has that name. The names are: 'fraud'"),
        ("app.team.legal>=0.5", "Its options are: 'billing', 'tech'"),
        ("fraud.score>=0.5", "the yes/no question 'fraud' has no such option or measure"),
        ("cat>=0.5", "has no probabilities"),
        ("fraud>=85", "from 0 to 1"),
        ("urgency.score>=4", "from 0 to 3"),
    ],
)
def test_rule_that_applies_to_no_question_is_an_error(text, expected_message):
    with pytest.raises(RuleError, match=expected_message):
        resolve_rules([parse_rule(text)], QUESTIONS)


def test_standard_rules_of_a_score_are_at_each_half_level():
    assert [rule.threshold for rule in list_standard_rules([QUESTIONS[3]])] == [0.5, 1, 1.5, 2, 2.5]


def test_options_that_never_repeat_share_their_standard_rules():
    rules = list_standard_rules([build_choice("tool", "none", f"tool {index}") for index in range(200)])
    assert {rule.option for rule in rules if rule.measure == "option"} == {"none", None}

import pytest

from probity.decision.description import QuestionDescription, omit_wording
from probity.decision.labels import LabelError, LabelParser, UnknownQuestionError, format_label


def build_score(*levels):
    return QuestionDescription("q", "score", "?", levels)


@pytest.mark.parametrize(
    ("levels", "expected_options"),
    [
        (["1 poor", "2: fine", "3"], ["1", "2", "3"]),
        (["2 best", "1 fair", "0 worst"], ["2", "1", "0"]),
        (["1 poor", "fine"], ["0", "1"]),
        (["1182 dollars", "2500 dollars"], ["0", "1"]),
        (["1 day", "1 week"], ["0", "1"]),
    ],
)
def test_only_the_numbers_of_a_scale_remain_without_wording(levels, expected_options):
    assert omit_wording(build_score(*levels)).options == expected_options


def test_level_text_is_rejected_without_wording():
    with pytest.raises(LabelError, match=r"journal\.questions: true"):
        LabelParser([omit_wording(build_score("low", "high"))]).parse(0, "high")


def test_described_level_is_named_by_its_label():
    assert LabelParser([build_score("Low: can wait", "High: blocks work")]).parse(0, "high") == 1


def test_unnamed_question_has_the_name_of_its_export_column():
    parser = LabelParser([QuestionDescription(None, "choice", "?")] * 2)
    assert parser.find_question_index("q1") == 1
    with pytest.raises(UnknownQuestionError, match="The questions are: q0, q1"):
        parser.find_question_index("q2")


def test_name_that_is_also_the_column_of_another_question_is_rejected():
    parser = LabelParser([QuestionDescription(name, "choice", "?") for name in ("q1", None)])
    with pytest.raises(UnknownQuestionError, match="more than one question"):
        parser.find_question_index("q1")


@pytest.mark.parametrize(
    "question",
    [build_score("1", "0"), build_score("a", "A"), QuestionDescription("q", "choice", "?", [True, False])],
)
def test_formatted_label_parses_to_its_option(question):
    assert [LabelParser([question]).parse(0, format_label(question, index)) for index in range(2)] == [0, 1]

import pytest

from probity.decision.answers import ChoiceAnswer, MultiChoiceAnswer, ScoreAnswer
from probity.decision.description import QuestionDescription
from probity.gateway.datasets.columns import ColumnOptions, QuestionColumns, collect_answer_columns
from probity.gateway.datasets.dataset import InputError

ALL_COLUMNS = ColumnOptions(probabilities=True, scaled_scores=True)


def build_cells(kind, options, answer):
    cells = {}
    QuestionColumns(QuestionDescription("q", kind, None, options), "q", ALL_COLUMNS).fill_cells(cells, answer)
    return cells


@pytest.mark.parametrize(
    ("levels", "expected_score"),
    [
        (["1 poor", "2 fine", "3 great"], 2.51),
        (["30", "20", "10"], 14.9),
        (["1", "2", "10"], 7.4),
        (["poor", "2 fine", "3 great"], None),
        (["1 hour", "12 hours", "2 days"], None),
        (["1 day", "1 week", "1 month"], None),
        (["1", "2", "9" * 5000], None),
    ],
)
def test_scaled_score_needs_monotonic_level_numbers(levels, expected_score):
    cells = build_cells("score", levels, ScoreAnswer(1.51, [0.2, 0.1, 0.7]))
    assert cells.get("q.scaled_score") == expected_score
    assert cells["q.score"] == 1.51


@pytest.mark.parametrize(
    ("kind", "options", "answer", "expected_probabilities"),
    [
        ("score", ["1 poor", "2 fine"], ScoreAnswer(0.6, [0.4, 0.6]), {"1": 0.4, "2": 0.6}),
        ("score", ["poor", "fine"], ScoreAnswer(0.6, [0.4, 0.6]), {"0": 0.4, "1": 0.6}),
        ("choice", [True, "true"], ChoiceAnswer(1, [0.4, 0.6]), {"true": 0.4, "true (2)": 0.6}),
        ("multi_choice", ["a", "b"], MultiChoiceAnswer([1], [0.4, 0.9]), {"a": 0.4, "b": 0.9}),
        ("multi_choice", ["a", "b"], MultiChoiceAnswer([1]), {}),
    ],
)
def test_each_option_has_a_probability_column(kind, options, answer, expected_probabilities):
    cells, prefix = build_cells(kind, options, answer), "q.probability."
    probabilities = {name.removeprefix(prefix): value for name, value in cells.items() if name.startswith(prefix)}
    assert probabilities == expected_probabilities


def test_name_with_several_question_types_is_a_text_column():
    question_sets = [[QuestionDescription("q", kind, None)] for kind in ("yes/no", "multi_choice", "yes/no")]
    assert collect_answer_columns(question_sets, ALL_COLUMNS, "")["q.answer"] == "text"


def test_two_questions_cannot_share_a_column():
    questions = [QuestionDescription(name, "choice", None, ["answer"]) for name in ("q", "q.probability")]
    with pytest.raises(InputError, match=r"q\.probability\.answer"):
        collect_answer_columns([questions], ALL_COLUMNS, "")

import pytest

from probity.gateway.datasets.dataset import InputError


@pytest.mark.parametrize(
    ("questions", "expected_message"),
    [
        ("a: {type: noul, instructions: x}\na: {type: noul, instructions: y}", "questions.yaml:2: a: is also set"),
        ("a: {type: noul, instructions: x, critera: y}", "questions.a.critera: is not a field"),
        ("a: {type: yesno, instructions: x}", "questions.a.type: must be one of"),
        ("", "must have at least 1"),
    ],
)
def test_invalid_questions_file_is_reported_with_its_location(read_table, tmp_path, questions, expected_message):
    (tmp_path / "questions.yaml").write_text(questions)
    with pytest.raises(InputError, match=expected_message):
        read_table("id,body,is_fraud\n1,text,yes\n")

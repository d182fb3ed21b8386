from contextlib import ExitStack

import pytest

from probity.gateway.cli.input_file import InputFile
from probity.gateway.jobs.answer_collector import iter_labelled_rows
from tests.support import sheets


@pytest.fixture
def read_table(tmp_path):
    """A function that writes `content` unless it is None, and returns each valid row's id, text and label index."""
    (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS)

    def read_rows(content, name="in.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        defaults = {"text": ["body"], "labels": ["fraud=is_fraud"], "dialect": None, "encoding": None, "sheet": None}
        input_file = InputFile(file=tmp_path / name, questions=tmp_path / "questions.yaml", **defaults | options)
        with ExitStack() as stack:
            rows = iter_labelled_rows(input_file.open(stack, 10_000))
            return [(row.cells[0].strip(), request.content.as_text(), labels[0]) for row, request, labels in rows]

    return read_rows

"""The questions page's query."""

import pytest

from probity.gateway.console.questions import build_questions_page
from probity.gateway.journal.rollups import HOUR
from tests.support.journals import make_rows, open_database, write_journal_config


@pytest.mark.parametrize(("max_rollup_count", "is_partial"), [(3, False), (2, True)])
def test_page_is_partial_if_rollups_exceed_the_limit(tmp_path, monkeypatch, max_rollup_count, is_partial):
    monkeypatch.setattr("probity.gateway.console.journal_reader.MAX_ROLLUP_COUNT", max_rollup_count)
    with open_database(write_journal_config(tmp_path)) as database:
        database.write(list(make_rows("app", [1, 2 * HOUR, 4 * HOUR])))
        page = build_questions_page(database, None, None)
    assert page.is_partial == is_partial
    assert page.questions[0].answer_count == max_rollup_count

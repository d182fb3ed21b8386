import pytest

from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.journals import open_database, write_journal_config
from tests.support.sampled_journal import SampledJournal


@pytest.fixture
def journal(tmp_path):
    with open_database(write_journal_config(tmp_path)) as database:
        yield SampledJournal(database)

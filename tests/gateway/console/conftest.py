from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401

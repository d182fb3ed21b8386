"""Fixtures that run a test against both of the journal's backends. The PostgreSQL variant is marked slow."""

import psycopg
import pytest

from tests.support.processes import start_postgres_server


@pytest.fixture(scope="session")
def postgres_server():
    """The shared server's URL and its `pg_ctl` function."""
    with start_postgres_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database."""
    url, _ = postgres_server
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def journal_config(request):
    """The config's `journal` section."""
    return {"url": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}

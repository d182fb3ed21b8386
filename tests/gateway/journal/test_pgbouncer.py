"""The journal in PostgreSQL, behind PgBouncer in transaction mode."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.journals import (
    list_request_ids,
    make_rows,
    measure_stored_bytes,
    open_database,
    prune_fully,
    wait_for_entries,
    write_journal_config,
)
from tests.support.pgbouncer import run_pgbouncer
from tests.support.processes import start_gateway_process

pytestmark = pytest.mark.slow


@pytest.fixture
def pooler_url(postgres_url):
    with run_pgbouncer(postgres_url, pool_size=2) as url:
        yield url


def test_four_replicas_migrate_write_and_prune_through_two_server_connections(tmp_path, pooler_url):
    config_path = write_journal_config(tmp_path, url=pooler_url, max_bytes=2**20)

    def run_replica(key):
        with open_database(config_path) as database:
            for age in range(20, 0, -1):
                database.write(list(make_rows(key, [age], content_bytes=30_000)))
                prune_fully(database)
            return list_request_ids(database, key)[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_replica, "abcd")) == ["a-1", "b-1", "c-1", "d-1"]
    with open_database(config_path) as database:
        assert measure_stored_bytes(database) <= 2**20
    with psycopg.connect(pooler_url) as connection:
        assert connection.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'").fetchone() == (0,)


def test_the_gateway_its_console_and_its_commands_work(tmp_path, simulator, pooler_url):
    config = build_config(
        {"m": build_alias("typesafe")}, simulator.url, journal={"url": pooler_url}, server={"workers": 2}
    )
    with start_gateway_process(tmp_path, config) as gateway:
        for _ in range(12):
            response = gateway.post("/v1/systemone", wire_formats.build_request_body("typesafe"))
            wait_for_entries(gateway, response.headers["x-request-id"])
        assert gateway.get("/console/status").json()["requests"] == 12
        assert len(gateway.get("/console/requests").json()["rows"]) == 12
        assert len(gateway.get("/console/questions").json()["questions"]) == 3
        assert "Wrote 12 entries" in gateway.run_command("journal", "export", "-o", "all.csv").stderr
        assert gateway.run_command("journal", "drift").returncode == 0
    assert "The journal failed" not in gateway.log

"""A worker's calibration thread and its child process: restarts, reloads, the cache, commands and failures."""

import asyncio
import json
import os
import signal
from functools import partial
from pathlib import Path

import pytest

from probity.gateway.journal.calibration_store import CalibrationStore
from probity.gateway.pipeline import cache
from probity.gateway.server.calibration import calibrator, fit_process
from probity.gateway.stores.connection import StoreUnavailableError
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.processes import start_gateway_process, wait_until, write_config
from tests.support.sampled_journal import FRAUD_QUESTION

BODY = wire_formats.build_request_body("typesafe", FRAUD_QUESTION)
MODEL_VERSIONS = ["gpt-6-luna-1"]
REFERENCE_TARGET = build_target("typesafe", reference=True)
NO_SAMPLING = {"max_calls_per_day": 0}


def build_models(*targets, **settings):
    """By default the calibrated target is first, so that it answers."""
    return {"m": build_alias(*targets or ("openai", REFERENCE_TARGET), **{"calibration": NO_SAMPLING} | settings)}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(calibrator, "POLL_SECONDS", 0.02)
    return {"journal": {}, "state_dir": str(tmp_path / ".probity")}


@pytest.fixture
def fitted_journal(journal):
    journal.add_pairs(100, models=MODEL_VERSIONS)
    journal.fit_if_due()
    return journal


async def is_calibrated(gateway):
    return (await gateway.post("typesafe", BODY)).raise_for_status().headers.get("x-probity-calibrated") == "1"


async def wait_in_thread(condition):
    return await asyncio.to_thread(wait_until, condition)


def get_index(gateway):
    return gateway.app.pipeline.table.auto_calibration_indexes["m"]


@pytest.mark.anyio
async def test_a_child_process_fits_and_the_cache_stops_serving_uncalibrated_answers(journal, settings, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROVISIONAL_TTL_SECONDS", 0.01)
    async with start_gateway_in_process(build_models(cache={"ttl": 3600}), **settings) as gateway:
        assert not await is_calibrated(gateway)
        journal.add_pairs(100, models=MODEL_VERSIONS)
        await wait_in_thread(lambda: get_index(gateway).calibration.maps)
        assert await is_calibrated(gateway)
        await asyncio.sleep(0.02)
        assert (await gateway.post("typesafe", BODY)).headers["x-probity-cache"] == "hit"


@pytest.mark.anyio
async def test_stored_maps_serve_from_the_first_request_and_across_reloads(fitted_journal, settings):
    async with start_gateway_in_process(build_models(), **settings) as gateway:
        assert await is_calibrated(gateway)
        for models in (build_models("typesafe", "openai"), build_models()):
            gateway.app.reconfigure(load_config(build_config(models, **settings)))
        assert await is_calibrated(gateway)
        other_reference = build_models("openai", build_target("gemini", reference=True))
        gateway.app.reconfigure(load_config(build_config(other_reference, **settings)))
        await wait_in_thread(lambda: get_index(gateway).state)
        assert not await is_calibrated(gateway)


@pytest.mark.anyio
async def test_a_reload_can_enable_automatic_calibration(fitted_journal, settings):
    async with start_gateway_in_process(build_models(calibration=None), **settings) as gateway:
        gateway.app.reconfigure(load_config(build_config(build_models(), **settings)))
        await wait_in_thread(lambda: get_index(gateway).state)
        assert await is_calibrated(gateway)


@pytest.mark.parametrize(
    ("outcome", "program", "error"),
    [
        ("failed", "raise SystemExit(3)", "exit status 3"),
        ("killed", "import os; os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("timeout", "import time; time.sleep(60)", "no result within 0 s"),
    ],
)
@pytest.mark.anyio
async def test_a_failed_fit_keeps_the_last_maps(fitted_journal, settings, monkeypatch, caplog, outcome, program, error):
    monkeypatch.setattr(fit_process, "_ARGUMENTS", ("-c", program))
    monkeypatch.setattr(fit_process, "FIT_TIMEOUT_SECONDS", 0 if outcome == "timeout" else 60)
    fitted_journal.add_pairs(400, models=MODEL_VERSIONS)
    async with start_gateway_in_process(build_models(), **settings) as gateway:
        await wait_in_thread(lambda: get_index(gateway).state.progress.last_fit.error == error)
        assert await is_calibrated(gateway)
        assert gateway.get_metric("calibration_fits_total", outcome=outcome) == 1
    assert f"The calibration fit of m failed ({error})" in caplog.text


@pytest.mark.anyio
async def test_a_journal_outage_keeps_the_maps_and_pauses_sampling(fitted_journal, settings, monkeypatch, caplog):
    def raise_unavailable(*_arguments):
        raise StoreUnavailableError("SQLITE_IOERR")

    async with start_gateway_in_process(build_models(), **settings) as gateway:
        count_failures = partial(gateway.get_metric, "calibration_load_failures_total", reason="journal_unavailable")
        with monkeypatch.context() as patch:
            patch.setattr(CalibrationStore, "read_headers", raise_unavailable)
            await wait_in_thread(lambda: count_failures() > 2)
            assert await is_calibrated(gateway)
            assert get_index(gateway).pair_demand is None
        await wait_in_thread(lambda: get_index(gateway).pair_demand)
    assert caplog.text.count("The calibration of m cannot be updated (SQLITE_IOERR)") == 1


def test_commands_use_the_stored_maps(fitted_journal, tmp_path, simulator):
    write_config(tmp_path / "probity.yaml", build_config(build_models(), simulator.url, journal={}))
    (tmp_path / "requests.jsonl").write_text(json.dumps(BODY))
    run_cli("run", "requests.jsonl", "-o", "answers.jsonl", cwd=tmp_path).check_returncode()
    assert '"calibration"' in (tmp_path / "answers.jsonl").read_text()
    explanation = json.loads(run_cli("explain", "requests.jsonl", "--json", cwd=tmp_path).stdout)
    assert "shares" in json.dumps(explanation["calibration"])


def find_child_pid(parent_pid):
    pids = [pid for path in Path(f"/proc/{parent_pid}/task").glob("*/children") for pid in path.read_text().split()]
    return int(pids[0]) if pids else None


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").exists(), reason="reads /proc")
def test_killing_the_server_ends_its_fit_and_another_takes_over_the_lease(journal, tmp_path):
    journal.add_pairs(100)
    config = build_config(build_models(), journal={})
    with start_gateway_process(tmp_path, config) as gateway:
        child_pid = wait_until(lambda: find_child_pid(gateway.process.pid))
        os.kill(gateway.process.pid, signal.SIGKILL)
        wait_until(lambda: not is_running(child_pid))
    assert journal.database.calibrations.read_maps(journal.key) is None
    with start_gateway_process(tmp_path, config) as gateway:
        assert wait_until(lambda: journal.database.calibrations.read_maps(journal.key), timeout=60)

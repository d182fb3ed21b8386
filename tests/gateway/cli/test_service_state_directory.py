"""A command in a shell, which has no STATE_DIRECTORY, uses the system service's ledger or fails with the reason."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pytest

from probity.gateway.cli.terminal import load_config, load_config_for_calls, load_state_config
from probity.gateway.config import state_directory
from probity.gateway.stores.state_directory import ensure_private_file
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import REPOSITORY_ROOT, start_gateway_process, write_config

MODELS = {"m": build_alias(build_target("openai", usd_per_million_input_tokens=1))}
UNPRIVILEGED_UID = 65534


class Host:
    """A temporary directory that substitutes for a machine's /etc and /var/lib."""

    def __init__(self, root):
        self.root, self.config = root, root / "etc/probity/probity.yaml"
        self.service_state, self.local_state = root / "var/lib/probity", root / "etc/probity/.probity"
        self.private_directory = root / "var/lib/private"
        for directory in (self.config.parent, self.private_directory, root / "home"):
            directory.mkdir(parents=True)
        write_config(self.config, build_config(MODELS))

    def create_dynamic_user_state(self):
        """Create the layout that systemd creates for DynamicUser=yes with StateDirectory=probity."""
        (self.private_directory / "probity").mkdir()
        self.service_state.symlink_to("private/probity")

    def run_command(self, *arguments):
        return run_cli(*arguments, cwd=self.root / "home")

    @contextmanager
    def block_state_access(self):
        user_id = os.geteuid()
        self.private_directory.chmod(0)
        os.seteuid(user_id or UNPRIVILEGED_UID)  # root ignores the mode
        try:
            yield
        finally:
            os.seteuid(user_id)
            self.private_directory.chmod(0o700)


@pytest.fixture
def host(monkeypatch):
    with TemporaryDirectory() as directory:  # tmp_path's parents are not accessible to another user
        root = Path(directory)
        root.chmod(0o755)
        host = Host(root)
        monkeypatch.setattr(state_directory, "SYSTEM_CONFIG_ROOT", root / "etc")
        monkeypatch.setattr(state_directory, "SYSTEM_STATE_ROOT", root / "var/lib")
        monkeypatch.delenv("STATE_DIRECTORY", raising=False)
        monkeypatch.chdir(root / "home")
        yield host


def create_ledger(directory):
    ensure_private_file(directory / "ledger.db")


@pytest.mark.slow
def test_run_and_spend_share_the_service_ledger(host, simulator):
    host.create_dynamic_user_state()
    config = build_config(MODELS, simulator.url, keys={"app": {"key": "app-key"}})
    write_config(host.config, config)
    with start_gateway_process(host.config.parent, config, STATE_DIRECTORY=str(host.service_state)) as gateway:
        gateway.post(
            wire_formats.PATHS["openai"], wire_formats.build_request_body("openai"), "app-key"
        ).raise_for_status()
    Path("rows.jsonl").write_text(json.dumps(wire_formats.build_request_body("openai")) + "\n")
    result = host.run_command("run", "rows.jsonl", "-o", "out.jsonl", "--config", host.config)
    assert result.returncode == 0, result.stderr
    report = json.loads(host.run_command("spend", "--by", "key", "--json").stdout)
    assert {row["key"]: row["requests"] for row in report["rows"]} == {"app": 1, "(run)": 1}
    assert not host.local_state.exists()


def test_systemd_unit_and_dockerfile_use_the_system_directories():
    unit, dockerfile = (
        (REPOSITORY_ROOT / "deploy/probity.service").read_text(),
        (REPOSITORY_ROOT / "Dockerfile").read_text(),
    )
    assert f"--config {state_directory.SYSTEM_CONFIG_ROOT}/probity/probity.yaml\n" in unit
    assert "\nStateDirectory=probity\n" in unit
    assert f"STATE_DIRECTORY={state_directory.SYSTEM_STATE_ROOT}/probity\n" in dockerfile
    assert f"WORKDIR {state_directory.SYSTEM_CONFIG_ROOT}/probity\n" in dockerfile


@pytest.mark.parametrize("has_dynamic_user", [True, False])
def test_service_ledger_takes_precedence_over_a_local_ledger(host, has_dynamic_user):
    host.create_dynamic_user_state() if has_dynamic_user else create_ledger(host.service_state)
    create_ledger(host.local_state)
    assert load_config(host.config).state_dir == host.service_state


def test_an_empty_volume_is_used_before_the_first_request(host):
    host.service_state.mkdir()
    assert load_config(host.config).state_dir == host.service_state


@pytest.mark.parametrize("has_unused_service_directory", [True, False])
def test_a_gateway_that_never_ran_as_the_service_keeps_its_ledger(host, has_unused_service_directory):
    create_ledger(host.local_state)
    if has_unused_service_directory:
        host.service_state.mkdir()
    assert load_config(host.config).state_dir == host.local_state


def test_a_config_outside_etc_keeps_its_own_ledger(host):
    host.create_dynamic_user_state()
    write_config(Path("probity.yaml"), build_config(MODELS))
    assert load_config_for_calls(None).state_dir == host.root / "home/.probity"
    assert load_state_config(None).state_dir == host.root / "home/.probity"


def test_environment_variable_and_state_dir_override_the_service_directory(host, monkeypatch):
    host.create_dynamic_user_state()
    monkeypatch.setenv("STATE_DIRECTORY", f"{host.root}/first:{host.root}/second")
    assert load_config(host.config).state_dir == host.root / "first"
    write_config(host.config, build_config(MODELS, state_dir="explicit"))
    assert load_config(host.config).state_dir == host.config.parent / "explicit"


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "rows.jsonl", "-o", "out.jsonl"],
        ["compare", "rows.jsonl", "a", "b"],
        ["calibrate", "m", "rows.jsonl", "-o", "out.json"],
        ["check", "--live"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_billed_command_without_a_config_suggests_the_service_config(host, arguments):
    Path("rows.jsonl").write_text(json.dumps(wire_formats.build_request_body("openai")) + "\n")
    assert f"Pass --config {host.config}" in host.run_command(*arguments).stderr


@pytest.mark.parametrize("load", [load_config_for_calls, load_state_config])
def test_a_user_without_access_to_the_service_ledger_gets_an_error(host, load):
    host.create_dynamic_user_state()
    with host.block_state_access(), pytest.raises(click.ClickException, match=r"permission denied for .*sudo"):
        load(host.config)


def test_validating_a_config_needs_no_access_to_the_ledger(host):
    host.create_dynamic_user_state()
    with host.block_state_access():
        assert load_config(host.config).state_dir == host.service_state


@pytest.mark.parametrize("load", [load_config_for_calls, load_state_config])
def test_a_ledger_in_redis_needs_no_access_to_the_directory(host, load):
    host.create_dynamic_user_state()
    write_config(host.config, build_config(MODELS, redis_url="redis://127.0.0.1:9"))
    with host.block_state_access():
        assert load(host.config).redis_url == "redis://127.0.0.1:9"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_a_file_that_root_creates_belongs_to_the_owner_of_the_directory(host):
    host.service_state.mkdir()
    os.chown(host.service_state, UNPRIVILEGED_UID, UNPRIVILEGED_UID)
    assert ensure_private_file(host.service_state / "ledger.db").stat().st_uid == UNPRIVILEGED_UID

"""Starts each benchmark subject (the process under measurement) on loopback, pinned to a dedicated core."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import glob

import psutil
import trustme

from probity.adapters.presets import PRESETS
from probity.adapters.serialization import serialize_request
from probity.gateway.datasets.requests import read_request
from tests.support import wire_formats
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_clean_environment,
    find_free_port,
    http_client,
    is_listening,
    start_process,
    wait_until,
    write_config,
)

API_KEY = "sk-benchmark-0123456789abcdefghijklmnop"
# Each subject has its own virtual environment with only its runtime dependencies, on the same Python version.
# Probity is imported from src/, which `build_clean_environment` puts on PYTHONPATH.
BENCHMARK_COMMAND = [REPOSITORY_ROOT / ".venv-bench/bin/python", "-m", "probity.gateway.cli"]
_CORES = sorted(os.sched_getaffinity(0))
SUBJECT_CORE_PREFIX = ["taskset", "-c", str(_CORES[0])]
OTHER_CORES_PREFIX = ["taskset", "-c", ",".join(map(str, _CORES[1:]))]
_LITELLM_LOCAL_RESOURCES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def use_other_cores():
    os.sched_setaffinity(0, _CORES[1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CORES)


@dataclass
class Subject:
    url: str
    process: psutil.Process | None = None
    start_seconds: float = 0

    def list_processes(self):
        return [self.process, *self.process.children(recursive=True)] if self.process else []

    def read_cpu_seconds(self):
        tasks = (task for process in self.list_processes() for task in glob(f"/proc/{process.pid}/task/*/schedstat"))
        return sum(int(_read_proc_file(task).partition(" ")[0] or 0) for task in tasks) / 1e9

    def read_memory_mb(self, field):
        lines = (
            line
            for process in self.list_processes()
            for line in _read_proc_file(f"/proc/{process.pid}/status").splitlines()
        )
        return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _read_proc_file(path):
    """Return the content of `path`, or an empty string if its thread or process has exited."""
    with suppress(FileNotFoundError, ProcessLookupError), open(path) as file:
        return file.read()
    return ""


@contextmanager
def _start_subject(command, port, ready_path, **options):
    start_time, url = time.monotonic(), f"http://127.0.0.1:{port}"
    with start_process(command, **options) as process:
        wait_until(
            lambda: (
                process.poll() is not None
                or (http_client.get(url + ready_path).is_success if ready_path else is_listening(port))
            ),
            120,
        )
        assert process.poll() is None, f"{command} exited with status {process.returncode} during startup"
        yield Subject(url, psutil.Process(process.pid), time.monotonic() - start_time)


def _write_calibration(path):
    """Write maps for the ticket's yes/no and choice questions, with as many curve points as a real fit has."""
    curve = [[step / 100, (step / 100) ** 1.5] for step in range(30, 101)]
    common_fields = {"target": "up/model", "model": "jev-1.14.0", "name": None, "method": "shares", "rows": 2000}
    (_, refund, _), (_, team, options), _ = wire_formats.TICKET_QUESTIONS.values()
    maps = [
        common_fields | {"type": "yes/no", "instructions": refund, "curves": {"yes": curve, "no": curve}},
        common_fields | {"type": "choice", "instructions": team, "options": list(options), "curves": {"top": curve}},
    ]
    path.write_text(json.dumps({"version": 1, "first_target": "down/model", "first_model": "", "maps": maps}))
    return path.name


class Testbed:
    def __init__(self, directory):
        self.directory = directory
        self._http_port, self._https_port, self.redis_port = (find_free_port() for _ in range(3))
        authority = trustme.CA()
        authority.cert_pem.write_to_path(directory / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")

    def start_upstream(self):
        command = [
            *OTHER_CORES_PREFIX,
            sys.executable,
            "-m",
            "benchmarks.upstream",
            self.directory,
            str(self._http_port),
            str(self._https_port),
        ]
        return _start_subject(command, self._http_port, None)

    def get_upstream_call_count(self):
        return int(http_client.get(f"http://127.0.0.1:{self._http_port}/calls").text)

    def prepare_upstream_url(self, scenario, reply=None):
        """Return the upstream URL that serves the reply of `scenario`, writing the reply file on first use."""
        name = "reply-" + "".join(filter(str.isalnum, scenario.name))
        if not (self.directory / name).exists():
            body = scenario.build_requests()[0] | ({"state": ""} if scenario.batch else {})
            preset = PRESETS[scenario.upstream]
            request = read_request(json.dumps(body).encode(), scenario.caller)
            serialized = serialize_request(preset.adapter, request, "m", preset.capabilities)
            upstream_body = json.loads(
                b"".join(segment for segment in serialized.segments if isinstance(segment, bytes))
            )
            (self.directory / name).write_text(
                json.dumps(wire_formats.build_response_body(scenario.upstream, upstream_body))
            )
        origin = f"https://127.0.0.1:{self._https_port}" if scenario.tls else f"http://127.0.0.1:{self._http_port}"
        return f"{origin}/{scenario.delay_ms}/{reply or name}"

    def write_probity_config(self, scenario, file_stem="probity"):
        def build_upstream(upstream_scenario, reply=None):
            return {
                "provider": upstream_scenario.upstream,
                "url": self.prepare_upstream_url(upstream_scenario, reply),
                "api_key": "k",
                "ca_file": str(self.directory / "ca.pem"),
            }

        def build_target(name):
            return {"upstream": name, "model": "model", "usd_per_million_input_tokens": 0.1}

        chain = ["down"] * scenario.first_target_down + ["up"] + ["fallback"] * bool(scenario.fallback)
        limits = {"requests_per_minute": 10**8, "daily_budget_usd": 10**6} if scenario.limits else {}
        config = {
            "server": {"drain_delay": 0, "workers": scenario.workers},
            "limits": {"max_in_flight": 8192},
            "keys": {"app": {"key": API_KEY, **limits}},
            "upstreams": {
                "up": build_upstream(scenario) | scenario.pool,
                "down": build_upstream(scenario, "down"),
                "fallback": build_upstream(scenario.fallback or scenario),
                "background": build_upstream(scenario.background_load or scenario),
            },
            "models": {
                "m": {"targets": list(map(build_target, chain)), **scenario.alias},
                "background": {"targets": [build_target("background")]},
            },
        }
        if scenario.calibrated:
            config["models"]["m"]["calibration"] = _write_calibration(self.directory / "calibration.json")
        if scenario.redis:
            config["redis_url"] = f"redis://127.0.0.1:{self.redis_port}"
        return write_config(self.directory / f"{file_stem}.yaml", config | scenario.settings)

    @contextmanager
    def start_probity(self, scenario, file_stem="probity"):
        port, pinned = find_free_port(), SUBJECT_CORE_PREFIX if scenario.pinned else []
        command = [
            *pinned,
            *BENCHMARK_COMMAND,
            "serve",
            "--config",
            self.write_probity_config(scenario, file_stem),
            "--port",
            str(port),
        ]
        log = self.directory / f"{file_stem}.log"
        with log.open("wb") as log_file, _start_subject(command, port, "/ready", stdout=log_file) as subject:
            wait_until(lambda: log.read_text().count("Listening") == scenario.workers)
            yield subject

    def start_litellm(self, scenarios, fallback_timeout=None):
        models = [
            {
                "model_name": scenario.name,
                "litellm_params": {
                    "model": "typesafe/jev-latest",
                    "api_base": self.prepare_upstream_url(scenario),
                    "api_key": "k",
                },
            }
            for scenario in [*scenarios, *(scenario.fallback for scenario in scenarios if fallback_timeout)]
        ]
        fallbacks = {}
        if fallback_timeout:
            fallbacks["fallbacks"] = [{scenario.name: [scenario.fallback.name]} for scenario in scenarios]
            for model in models[: len(scenarios)]:
                model["litellm_params"]["timeout"] = fallback_timeout
        no_retries = {"num_retries": 0}
        config = {
            "model_list": models,
            "router_settings": no_retries | fallbacks,
            "litellm_settings": no_retries,
            "general_settings": {"master_key": API_KEY},
        }
        port, config_path = find_free_port(), write_config(self.directory / "litellm.yaml", config)
        offline = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LOCAL_RESOURCES} | {
            "LITELLM_TELEMETRY_DISABLED": "true"
        }
        environment = build_clean_environment(**offline, SSL_CERT_FILE=str(self.directory / "ca.pem"), PYTHONPATH="")
        command = [
            *SUBJECT_CORE_PREFIX,
            REPOSITORY_ROOT / ".venv-litellm/bin/litellm",
            "--config",
            config_path,
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        return _start_subject(
            command, port, "/health/liveliness", env=environment, cwd=self.directory, **DISCARD_OUTPUT
        )

    def start_nginx(self, scenario):
        scheme, _, address, path = self.prepare_upstream_url(scenario).split("/", 3)
        port, config = find_free_port(), self.directory / "nginx.conf"
        config.write_text(f"""
            daemon off; master_process off; pid {self.directory}/nginx.pid; error_log /dev/null;
            events {{ worker_connections 16384; multi_accept on; }}
            http {{
                access_log {self.directory}/nginx.log combined buffer=64k; keepalive_requests 100000000;
                client_max_body_size 64m; proxy_request_buffering off; proxy_buffering off;
                client_body_temp_path {self.directory}; proxy_temp_path {self.directory};
                proxy_http_version 1.1; proxy_set_header Connection "";
                upstream up {{ server {address}; keepalive 4096; keepalive_requests 100000000; }}
                server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ proxy_pass {scheme}//up/{path}/; }} }}
            }}""")
        return _start_subject([*SUBJECT_CORE_PREFIX, "nginx", "-e", "/dev/null", "-c", config], port, None)

    @contextmanager
    def start_direct(self, scenario):
        yield Subject(self.prepare_upstream_url(scenario))

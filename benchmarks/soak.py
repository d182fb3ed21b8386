"""`make soak`: constant load through two replicas behind nginx, with provider and infrastructure fault injection.

Every response is validated by rules that share no code with the gateway. All traffic is on loopback.
"""

import argparse
import asyncio
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import aiohttp
import httpx
import psutil
import redis

from probity.gateway.server.sockets import raise_open_file_limit
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields, encode_base64
from tests.support.processes import (
    PROBITY_COMMAND,
    find_free_port,
    http_client,
    is_listening,
    run_cli_process,
    start_process,
    start_redis_server,
    wait_until,
    write_config,
)

FAULTS = ("down", "hang", "rate-limit", "cut", "phantom", "wrong-score", "wrong-choice", "out-of-range")
BILLED_FAULTS = FAULTS[3:]
CLIENT_COUNT = 100
REQUESTS_PER_SECOND = 300
REQUEST_KIND_WEIGHTS = {"small": 95, "image": 1, "multipart": 1, "large": 1, "disconnect": 2}
IMAGE = build_image(size=(900, 900))


def build_request_arguments(kind, dialect, model):
    fields = {"content": f"{wire_formats.TEXT} {random.random()}"}
    if kind == "multipart":
        body = wire_formats.build_request_body(
            "typesafe", content="<i>", model=model, assets={"<i>": {"part": "asset-0"}}
        )
        form = aiohttp.FormData({"request": json.dumps(body)})
        form.add_field("asset-0", IMAGE, filename="a.png")
        return {"url": wire_formats.PATHS["typesafe"], "data": form}
    if kind == "image":
        fields = build_image_fields(dialect, IMAGE)
    elif kind == "large" or (kind == "disconnect" and random.random() < 0.25):
        fields["content"] += "." * random.randint(300_000, 1_000_000)
    return {"url": wire_formats.PATHS[dialect], "json": wire_formats.build_request_body(dialect, model=model, **fields)}


def find_violated_rule(answers):
    """Return the name of the first rule that `answers` violates, or None."""
    if answers.keys() != wire_formats.TICKET_QUESTIONS.keys():
        return "answers"
    (choice, probabilities_by_option), (score, probabilities_by_level) = answers["team"], answers["urgency"]
    if not all(
        type(value) in (int, float) and 0 <= value <= 1
        for value in (answers["refund"], *probabilities_by_option.values(), *probabilities_by_level)
    ):
        return "range"
    if (
        probabilities_by_option.keys() != wire_formats.TICKET_QUESTIONS["team"][2].keys()
        or len(probabilities_by_level) != 3
    ):
        return "coverage"
    if abs(sum(probabilities_by_option.values()) - 1) > 0.0101 or abs(sum(probabilities_by_level) - 1) > 0.0101:
        return "sum"
    if probabilities_by_option[choice] < max(probabilities_by_option.values()) - 0.0101:
        return "choice"
    return "score" if abs(score - probabilities_by_level[1] - 2 * probabilities_by_level[2]) > 0.03 else None


class SoakTest:
    def __init__(self, stack, directory, seconds):
        self.stack, self.directory, self.seconds = stack, directory, seconds
        self.simulator_port, self.redis_port, self.nginx_port, *self.replica_ports = (
            find_free_port() for _ in range(5)
        )
        self.kind_counts, self.outcome_counts, self.failure_counts = Counter(), Counter(), Counter()
        self.billed_fault_until, self.latencies, self.samples = {}, [], defaultdict(list)

    def start(self):
        self.stack.enter_context(
            start_process(
                [*PROBITY_COMMAND, "simulate", "--port", str(self.simulator_port), "--latency", "0.03"],
                stdout=subprocess.DEVNULL,
            )
        )
        self.redis = self.stack.enter_context(start_redis_server(self.redis_port, "--rdbcompression", "no"))
        self.write_config(0)
        self.replicas = [self.start_replica(port) for port in self.replica_ports]
        servers = "".join(f"server 127.0.0.1:{port} fail_timeout=2s;" for port in self.replica_ports)
        # proxy_next_upstream omits non_idempotent, so nginx never retries a request that reached a replica.
        (self.directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.directory}/nginx.pid; events {{ worker_connections 4096; }}
            http {{
                access_log off; client_body_temp_path {self.directory}; proxy_temp_path {self.directory};
                client_max_body_size 8m; client_body_buffer_size 8m;
                keepalive_requests 1000000; proxy_http_version 1.1; proxy_set_header Connection "";
                upstream replicas {{ {servers} keepalive 64; keepalive_timeout 1s; }}
                server {{ listen 127.0.0.1:{self.nginx_port}; location / {{ proxy_pass http://replicas; }} }}
            }}""")
        self.stack.enter_context(
            start_process(["nginx", "-e", self.directory / "nginx.log", "-c", self.directory / "nginx.conf"])
        )
        wait_until(lambda: is_listening(self.nginx_port) and is_listening(self.simulator_port))

    def write_config(self, generation):
        order = wire_formats.DIALECTS * 2
        chains = {
            name: [build_target(upstream, usd_per_million_input_tokens=1) for upstream in order[index : index + 3]]
            for index, name in enumerate(wire_formats.DIALECTS)
        }
        models = {
            name: build_alias(*chain, attempt_timeout=1, timeout=20 + generation) for name, chain in chains.items()
        }
        keys = {"app": {"key": "key", "requests_per_minute": 10**6, "daily_budget_usd": 10**6}}
        sections = {"keys": keys, "redis_url": f"redis://127.0.0.1:{self.redis_port}", "server": {"drain_delay": 2}}
        sections["journal"] = {"keep_days": 1}
        write_config(
            self.directory / "probity.yaml", build_config(models, f"http://127.0.0.1:{self.simulator_port}", **sections)
        )

    def start_replica(self, port):
        log = self.stack.enter_context((self.directory / f"{port}.log").open("ab"))
        process = self.stack.enter_context(
            start_process([*PROBITY_COMMAND, "serve", "--port", str(port)], cwd=self.directory, stdout=log)
        )
        wait_until(lambda: http_client.get(f"http://127.0.0.1:{port}/ready").is_success)
        return process

    async def run_client(self, session, end_time):
        while (start_time := time.monotonic()) < end_time:
            dialect, model = random.choice(wire_formats.DIALECTS), random.choice(wire_formats.DIALECTS)
            (kind,) = random.choices(list(REQUEST_KIND_WEIGHTS), REQUEST_KIND_WEIGHTS.values())
            self.kind_counts[kind] += 1
            try:
                async with (
                    asyncio.timeout(random.uniform(0.005, 0.03) if kind == "disconnect" else 30),
                    session.post(**build_request_arguments(kind, dialect, model)) as response,
                ):
                    self.check_response(response, await response.json() if response.status == 200 else None, start_time)
            except (aiohttp.ClientError, TimeoutError) as error:
                if kind == "disconnect" and isinstance(error, TimeoutError):
                    self.outcome_counts["disconnected"] += 1
                else:
                    self.failure_counts[type(error).__name__] += 1
            self.latencies.append(time.monotonic() - start_time)
            await asyncio.sleep(
                start_time + random.uniform(0, 2 * CLIENT_COUNT / REQUESTS_PER_SECOND) - time.monotonic()
            )

    def check_response(self, response, body, start_time):
        if body:
            self.outcome_counts[
                "answered on the first attempt"
                if response.headers["x-probity-attempts"] == "1"
                else "answered after a fallback"
            ] += 1
            if rule := find_violated_rule(wire_formats.parse_answers(body)):
                self.failure_counts[f"invalid answer: {rule}"] += 1
            return
        last_upstream = response.headers.get("x-probity-trail", "").rpartition(", ")[2].partition(";")[0]
        error_code = response.headers.get("x-probity-error")
        if error_code == "upstream_protocol_error" and start_time <= self.billed_fault_until.get(last_upstream, 0):
            self.outcome_counts["502 for a truncated or corrupt reply"] += 1
        else:
            self.failure_counts[f"HTTP {response.status} {response.headers.get('x-probity-trail', '')}"] += 1

    def inject_provider_faults(self):
        """Inject each fault into each provider, one at a time."""
        for fault, provider in itertools.product(FAULTS, wire_formats.DIALECTS):
            url = f"http://127.0.0.1:{self.simulator_port}/simulator/faults/{provider}"
            if fault in BILLED_FAULTS:
                self.billed_fault_until[provider] = float("inf")
            http_client.put(f"{url}/{fault}").raise_for_status()
            time.sleep(self.seconds / 33 * 0.6)
            http_client.put(f"{url}/none").raise_for_status()
            if fault in BILLED_FAULTS:
                self.billed_fault_until[provider] = time.monotonic()
            time.sleep(self.seconds / 33 * 0.4)

    def inject_infrastructure_faults(self):
        def restart_replica():
            self.replicas[1].terminate()
            self.replicas[1].wait()
            self.replicas[1] = self.start_replica(self.replica_ports[1])

        for event in (
            restart_replica,
            lambda: self.write_config(1),
            self.redis.kill,
            lambda: self.stack.enter_context(start_redis_server(self.redis_port, "--rdbcompression", "no")),
            lambda: self.replicas[0].send_signal(signal.SIGHUP),
        ):
            time.sleep(self.seconds / 7)
            event()

    def sample_resource_usage(self):
        replica = psutil.Process(self.replicas[0].pid)
        for step in range(100):
            time.sleep(self.seconds / 100)
            self.samples[step // 20].append((replica.memory_info().rss / 2**20, replica.num_fds()))

    async def run(self):
        end_time, timeout = time.monotonic() + self.seconds, aiohttp.ClientTimeout(30)
        async with aiohttp.ClientSession(
            f"http://127.0.0.1:{self.nginx_port}", headers={"authorization": "Bearer key"}, timeout=timeout
        ) as session:
            threads = (
                asyncio.to_thread(task)
                for task in (self.inject_provider_faults, self.inject_infrastructure_faults, self.sample_resource_usage)
            )
            await asyncio.gather(*threads, *(self.run_client(session, end_time) for _ in range(CLIENT_COUNT)))

    def compare_records(self, logs):
        """Compare each store's request count and spend. They may differ by the killed replica's last second."""

        def sum_log_lines(lines):
            decision_lines = [line for line in lines if " attempts=" in line]
            return len(decision_lines), sum(
                float(field[4:]) for line in decision_lines for field in line.split() if field[:4] == "usd="
            )

        def run_command(*arguments):
            return run_cli_process(*arguments, cwd=self.directory).stdout

        run_command("journal", "export", "-o", "journal.jsonl")
        costs = [json.loads(line)["cost_usd"] or 0 for line in (self.directory / "journal.jsonl").open()]
        (spend,) = json.loads(run_command("spend", "--json"))["rows"]
        store = redis.Redis("127.0.0.1", self.redis_port)
        accounts = [value for key in store.keys("probity:v1:ledger:*") for value in store.hvals(key)]
        dollars = [value for key in store.keys("probity:v1:spend:*") for value in store.hvals(key)]
        records = {
            "the logs": sum_log_lines(logs.splitlines()),
            "the ledger": (spend["requests"], spend["usd"]),
            "Redis": (sum(int(account.split()[0]) for account in accounts), sum(map(float, dollars))),
            "the journal": (len(costs), sum(costs)),
        }
        since = datetime.fromtimestamp(self.kill_time - 1, UTC).isoformat()
        self.last_second_totals = sum_log_lines(line for line in self.log_at_kill.splitlines() if line >= since)
        for totals, tolerance in zip(zip(*records.values(), strict=True), self.last_second_totals, strict=True):
            if max(totals) - min(totals) > tolerance:
                self.failure_counts["the records disagree"] += 1
        stored = [path.read_bytes() for path in (self.directory / ".probity").iterdir()]
        stored += [store.dump(key) or b"" for key in store.scan_iter()]
        if any(
            marker in content
            for content in stored
            for marker in (b"charged twice", b"." * 50, encode_base64(IMAGE)[:40].encode())
        ):
            self.failure_counts["content was stored"] += 1
        return records

    def kill_replica(self):
        """Kill a replica under load from separate clients, so that the aborted requests do not count as failures."""
        url, end_time = (
            f"http://127.0.0.1:{self.replica_ports[1]}{wire_formats.PATHS['typesafe']}",
            time.monotonic() + 3,
        )
        with httpx.Client(trust_env=False, headers={"authorization": "Bearer key"}) as client:

            def call(_):
                with suppress(httpx.TransportError):
                    while True:
                        client.post(url, json=wire_formats.build_request_body("typesafe", model="typesafe"))

            with ThreadPoolExecutor(4) as executor:
                executor.map(call, range(4))
                time.sleep(end_time - time.monotonic())
                self.replicas[1].kill()
                self.kill_time = time.time()
        self.log_at_kill = (self.directory / f"{self.replica_ports[1]}.log").read_text()

    def report_results(self):
        self.kill_replica()
        time.sleep(1)
        memory_mb, descriptor_counts = (
            [median(sample[index] for sample in samples) for samples in self.samples.values()] for index in (0, 1)
        )
        if memory_mb[-1] > 1.05 * memory_mb[1] or descriptor_counts[-1] > 1.25 * max(descriptor_counts[1:3]):
            self.failure_counts["memory or sockets grew"] += 1
        logs = "".join((self.directory / f"{port}.log").read_text() for port in self.replica_ports)
        for message, expected_count in (
            ("Redis failed", 2),
            ("Redis is back", 2),
            ("config was reloaded", 3),
            ("Draining", 1),
            (" error ", 0),
        ):
            if logs.count(message) != expected_count:
                self.failure_counts[f"{message!r} was logged {logs.count(message)} times, not {expected_count}"] += 1
        records = self.compare_records(logs)
        sorted_latencies = sorted(self.latencies)
        print(
            f"{len(sorted_latencies):,} requests in {self.seconds} s:",
            ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcome_counts.items()),
        )
        print("Sent:", ", ".join(f"{count:,} {kind}" for kind, count in self.kind_counts.most_common()))
        p50, p99, max_ms = (
            1000 * sorted_latencies[(len(sorted_latencies) - 1) * percentile // 100] for percentile in (50, 99, 100)
        )
        print(f"Latency: p50 {p50:.0f} ms, p99 {p99:.0f} ms, slowest {max_ms:.0f} ms")
        print(
            "Replica 1 by fifths of the run: MB",
            *(f"{size:.1f}" for size in memory_mb),
            "| open files",
            *(f"{count:.0f}" for count in descriptor_counts),
        )
        for name, (requests, dollars) in records.items():
            print(f"In {name}: {requests:,} requests, ${dollars:.6f}")
        print(
            f"In the second before the kill: {self.last_second_totals[0]} requests, ${self.last_second_totals[1]:.6f}"
        )
        print("Problems:", dict(self.failure_counts) or "none")
        return bool(self.failure_counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    raise_open_file_limit()
    with ExitStack() as stack:
        soak = SoakTest(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), parser.parse_args().seconds)
        soak.start()
        asyncio.run(soak.run())
        return soak.report_results()


if __name__ == "__main__":
    sys.exit(main())

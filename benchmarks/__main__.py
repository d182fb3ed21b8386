"""`make bench`: measures Probity, LiteLLM, nginx and direct calls sequentially in one run. Linux only."""

import argparse
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.backfill import measure_backfill
from benchmarks.budgets import KEY_COUNTS, measure_first_requests
from benchmarks.client import CLIENT_SCENARIOS, measure_decide, measure_decide_many
from benchmarks.extremes import measure_extreme
from benchmarks.fitting import measure_fitting
from benchmarks.journal import ENTRY_COUNTS, measure_journal
from benchmarks.labels import create_journal_and_labels, measure_labels
from benchmarks.measurement import (
    measure_calibration,
    measure_idle,
    measure_run_on_csv,
    measure_run_on_jsonl,
    measure_scenario,
)
from benchmarks.sampling import SAMPLING_SCENARIOS, measure_sampling
from benchmarks.scenarios import SCENARIO_GROUPS, TAIL_LATENCY_SCENARIOS, Scenario
from benchmarks.subjects import Testbed
from benchmarks.tail_latency import iter_tail_subjects, measure_tail_latency
from probity.gateway.server.sockets import raise_open_file_limit
from tests.support.extremes import EXTREME_REQUESTS
from tests.support.processes import start_redis_server

_RUN_COMMAND_MEASUREMENTS = [
    ("probity run, 100,000 lines", measure_run_on_jsonl, 100_000),
    ("probity run, 10,000 rows of CSV", measure_run_on_csv, 10_000),
    ("probity run, 1,000,000 rows of CSV", measure_run_on_csv, 1_000_000),
]


def run_single_round_measurements(testbed, selection_pattern, skipped_subjects, record_metrics):
    """Run the selected measurements that need only one round, because each is slow and has a large sample."""

    def is_selected(group, name):
        return selection_pattern == group or re.search(selection_pattern, name)

    for scenario in (scenario for scenario in TAIL_LATENCY_SCENARIOS if is_selected("tails", scenario.name)):
        for name, start_subject, model in iter_tail_subjects(testbed, scenario, skipped_subjects):
            with start_subject() as subject:
                record_metrics(scenario.name, name, measure_tail_latency(testbed, subject, scenario, model))
    for case in (case for case in EXTREME_REQUESTS if is_selected("extremes", case.name)):
        record_metrics(case.name, "probity", measure_extreme(testbed, case))
    for name, measure_run, count in _RUN_COMMAND_MEASUREMENTS:
        if is_selected("runs", name):
            record_metrics(name, "probity", measure_run(testbed, Scenario("run"), count))
    if is_selected("state", "backfill"):
        record_metrics("backfill", "probity", measure_backfill(testbed.directory / "backfill"))
    for count in ENTRY_COUNTS if is_selected("state", "entries") else ():
        record_metrics("entries", f"{count:,}", measure_journal(testbed.directory / f"journal-{count}", count))
    for count in ENTRY_COUNTS if is_selected("labels", "labels") else ():
        create_journal_and_labels(directory := testbed.directory / f"labels-{count}", count)
        record_metrics("labels", f"{count:,}", measure_labels(directory))
    for key_count in KEY_COUNTS if is_selected("budgets", "first requests") else ():
        record_metrics("first requests", f"{key_count:,}", measure_first_requests(testbed, key_count))
    for name, metrics in measure_calibration().items() if is_selected("calibration", "calibration") else ():
        record_metrics("calibration", name, metrics)
    for scenario in SAMPLING_SCENARIOS if is_selected("sampling", "sampling") else ():
        record_metrics("sampling", scenario.name, measure_sampling(testbed, scenario))
    for scenario in CLIENT_SCENARIOS if is_selected("client", "client decide") else ():
        record_metrics("client decide", scenario.name, measure_decide(testbed, scenario))
    for name, metrics in measure_decide_many(testbed).items() if is_selected("client", "client rows") else ():
        record_metrics("client rows", name, metrics)
    if is_selected("fitting", "fitting"):
        record_metrics("fitting", "probity", measure_fitting(testbed.directory / "fitting"))


def run_round(testbed, scenarios, skipped_subjects, record_metrics):
    if not scenarios:
        return
    start_functions = {"probity": testbed.start_probity, "nginx": testbed.start_nginx, "direct": testbed.start_direct}
    litellm_scenarios = [
        scenario for scenario in scenarios if "litellm" in scenario.subjects and "litellm" not in skipped_subjects
    ]
    with testbed.start_litellm(litellm_scenarios) if litellm_scenarios else nullcontext() as litellm:
        with testbed.start_probity(scenarios[0]) as probity:
            for name, subject in (("probity", probity), ("litellm", litellm)):
                if subject:
                    record_metrics("start", name, measure_idle(subject))
        for scenario in scenarios:
            for name in (name for name in scenario.subjects if name not in skipped_subjects):
                with nullcontext(litellm) if name == "litellm" else start_functions[name](scenario) as subject:
                    record_metrics(
                        scenario.name, name, measure_scenario(testbed, subject, scenario, is_litellm=name == "litellm")
                    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        default="",
        help=f"a regular expression for scenarios, or a group: {', '.join(SCENARIO_GROUPS)}, "
        "tails, extremes, runs, state, labels, budgets, calibration, sampling, fitting, client",
    )
    parser.add_argument("--skip", nargs="*", default=[], choices=["litellm", "nginx"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write the SVG chart here")
    options = parser.parse_args()
    if missing := [name for name in ("wrk", "nginx", "redis-server", "taskset") if not shutil.which(name)]:
        sys.exit(
            f"The benchmark requires {', '.join(missing)}. On Debian: apt-get install wrk nginx-light redis-server"
        )
    scenarios = [
        scenario
        for group in SCENARIO_GROUPS
        for scenario in SCENARIO_GROUPS[group]
        if options.only == group or re.search(options.only, scenario.name)
    ]

    raise_open_file_limit()
    samples = defaultdict(lambda: defaultdict(list))

    def record_metrics(name, subject, metrics):
        samples[name][subject].append(metrics)
        print(f"{name:36} {subject:8}", *(f"{key}={value:.2f}" for key, value in metrics.items()), file=sys.stderr)

    with ExitStack() as stack:
        testbed = Testbed(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(testbed.start_upstream())
        stack.enter_context(start_redis_server(testbed.redis_port))
        run_single_round_measurements(testbed, options.only, options.skip, record_metrics)
        for _ in range(options.rounds):
            run_round(testbed, scenarios, options.skip, record_metrics)
    results = {
        name: {
            subject: {key: median(metrics[key] for metrics in rounds) for key in rounds[0]}
            for subject, rounds in subjects.items()
        }
        for name, subjects in samples.items()
    }
    print(report.format_tables(results))
    if options.chart:
        options.chart.write_text(report.render_chart(results))


main()

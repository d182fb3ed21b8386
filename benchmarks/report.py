"""Formats the median measurements as Markdown tables and as an SVG chart."""

from contextlib import suppress

from benchmarks.scenarios import (
    AI_SDK_SCENARIOS,
    DIALECT_PAIR_SCENARIOS,
    LATENCY_SCENARIOS,
    TAIL_LATENCY_SCENARIOS,
    TENFOLD_INPUT_PAIRS,
)
from tests.support.extremes import EXTREME_REQUESTS


def format_tables(results):
    """`results[scenario][subject]` holds the median of each metric."""
    tabulators = (
        _tabulate_latency,
        _tabulate_tail_latency,
        _tabulate_targets,
        _tabulate_costs,
        _tabulate_dialect_pairs,
        _tabulate_extremes,
        _tabulate_backfill,
        _tabulate_budgets,
        _tabulate_calibration,
        _tabulate_sampling,
        _tabulate_fitting,
        _tabulate_client_calls,
        _tabulate_client_rows,
        _tabulate_journal,
        _tabulate_console,
        _tabulate_labels,
        _tabulate_idle,
    )
    return "\n\n".join(
        _format_markdown_table(*table) for table in (list(tabulate(results)) for tabulate in tabulators) if table[1:]
    )


def _format_markdown_table(headings, *rows):
    alignments = ["---" if isinstance(cell, str) else "--:" for cell in rows[0]]
    lines = [
        headings,
        alignments,
        *([cell if isinstance(cell, str) else _format_number(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _iter_subject_metrics(results, scenarios):
    for scenario in scenarios:
        for index, (subject, metrics) in enumerate(results.get(scenario.name, {}).items()):
            yield ("" if index else scenario.name, subject), metrics


def _tabulate_latency(results):
    yield "Load", "Through", "p50 ms", "p99 ms"
    for names, metrics in _iter_subject_metrics(results, LATENCY_SCENARIOS):
        yield *names, f"{metrics['p50']:.1f}", f"{metrics['p99']:.1f}"


def _tabulate_tail_latency(results):
    yield "First provider", "Through", "p50 ms", "p99 ms", "Calls a request", "Failed %"
    for names, metrics in _iter_subject_metrics(results, TAIL_LATENCY_SCENARIOS):
        yield (
            *names,
            metrics["p50"],
            metrics["p99"],
            f"{metrics['calls_per_request']:.3f}",
            f"{metrics['failed_percent']:.1f}",
        )


def _tabulate_targets(results):
    yield "Target", "Goal", "Measured", "Met"
    for description, (goal, is_met), compute in _TARGETS:
        with suppress(KeyError):  # the target's scenarios were not selected
            yield description, goal, (value := compute(results)), "yes" if is_met(value) else "no"


def _tabulate_costs(results):
    yield "Scenario", "Calls/s", "Peak MB", "CPU µs", "LiteLLM's", "nginx's"
    names_in_other_tables = {
        "start",
        "backfill",
        "entries",
        "labels",
        "first requests",
        "calibration",
        "sampling",
        "fitting",
        "client decide",
        "client rows",
        *(
            scenario.name
            for scenario in (
                *LATENCY_SCENARIOS,
                *TAIL_LATENCY_SCENARIOS,
                *DIALECT_PAIR_SCENARIOS,
                *AI_SDK_SCENARIOS,
                *EXTREME_REQUESTS,
            )
        ),
    }
    for name, subjects in results.items():
        if name not in names_in_other_tables:
            costs = (subjects.get(subject, {}).get("cpu_us") for subject in ("probity", "litellm", "nginx"))
            yield name, subjects["probity"]["per_second"], subjects["probity"]["peak_mb"], *costs


def _tabulate_dialect_pairs(results):
    dialects = list(dict.fromkeys(pair.caller for pair in DIALECT_PAIR_SCENARIOS))
    yield "CPU µs, from ↓ to →", *dialects
    for caller in (
        [*dialects, "ai-sdk"] if all(pair.name in results for pair in DIALECT_PAIR_SCENARIOS + AI_SDK_SCENARIOS) else ()
    ):
        yield caller, *(_get_cpu_us(results, f"{caller} to {upstream}") for upstream in dialects)


def _tabulate_extremes(results):
    yield "Request", "Status", "Memory MB", "Its bound", "Others wait, ms"
    for (name, _), metrics in _iter_subject_metrics(results, EXTREME_REQUESTS):
        yield name, *(metrics[key] for key in ("status", "growth_mb", "bound_mb", "wait_ms"))


def _tabulate_backfill(results):
    yield "Live calls", "Fell back", "Rows backfilled", "Fell back", "429s", "A key's busiest 60 s"
    for metrics in results.get("backfill", {}).values():
        yield tuple(f"{count:,}" for count in metrics.values())


def _tabulate_budgets(results):
    yield "Keys", "Accounts", "CPU µs of a first request", "Start to ready, s", "Peak MB"
    for key_count, metrics in results.get("first requests", {}).items():
        yield key_count, *(metrics[name] for name in ("account_count", "cpu_us", "start_seconds", "peak_mb"))


def _tabulate_calibration(results):
    yield "Question", "Fixed wording, µs", "New wording, µs", "Beside fixed wording, µs", "Fitting 100,000 rows, s"
    for name, metrics in results.get("calibration", {}).items():
        yield name, *(metrics[key] for key in ("fixed_us", "changing_us", "mixed_us", "fit_seconds"))


def _tabulate_sampling(results):
    yield "Traffic", "The journal, CPU µs", "With calibration: auto", "Ratio", "Sampled %"
    for name, metrics in results.get("sampling", {}).items():
        yield name, metrics["journal_us"], metrics["auto_us"], f"{metrics['ratio']:.3f}", metrics["sampled_percent"]


def _tabulate_fitting(results):
    yield "A caller's wait", "p50, ms", "p99, ms", "Slowest, ms"
    for metrics in results.get("fitting", {}).values():
        for label, period in (("With no fit", "idle"), (f"During a fit of {metrics['fit_seconds']:.1f} s", "fit")):
            yield label, *(metrics[f"{period}_{name}"] for name in ("p50", "p99", "max"))


def _tabulate_client_calls(results):
    yield "Calls", "The server over HTTP, CPU µs", "Client.decide", "AsyncClient.decide"
    for name, metrics in results.get("client decide", {}).items():
        yield name, metrics["server_us"], metrics["sync_us"], metrics["async_us"]


def _tabulate_client_rows(results):
    yield "50,000 rows", "Rows a second", "CPU µs", "Peak MB"
    for name, metrics in results.get("client rows", {}).items():
        yield name, metrics["per_second"], metrics["cpu_us"], metrics["peak_mb"]


def _tabulate_journal(results):
    yield "Entries", "Bytes each", "show, s", "MB", "export, s", "MB", "drift, s", "MB"
    names = [f"{command}_{unit}" for command in ("show", "export", "drift") for unit in ("seconds", "mb")]
    for count, metrics in results.get("entries", {}).items():
        yield count, metrics["bytes_per_entry"], *(metrics[name] for name in names)


def _tabulate_console(results):
    yield "Entries", "Status, ms", "Requests, ms", "Questions, ms", "Added to a call's p50, ms", "To its p99, ms"
    for count, metrics in results.get("entries", {}).items():
        yield count, *(metrics[f"{name}_ms"] for name in ("status", "requests", "questions", "added_p50", "added_p99"))


def _tabulate_labels(results):
    yield "Entries", "Operation", "Wall s", "CPU s", "MB"
    commands = {"import": "journal label", "accuracy": "journal accuracy", "default": "with --default-label"}
    requests = {
        "max_write": "slowest write during the import",
        "review_m": "slowest next review item",
        "review_rare": "for an alias with 20 entries",
    }
    for count, metrics in results.get("labels", {}).items():
        for name, title in commands.items():
            yield count, title, *(metrics[f"{name}_{unit}"] for unit in ("seconds", "cpu_seconds", "peak_mb"))
        for name, title in requests.items():
            yield count, title, f"{metrics[f'{name}_ms'] / 1000:.3f}", "", ""


def _tabulate_idle(results):
    yield "", "Start to ready, s", "Idle MB", "Idle CPU, ms a second"
    for name, metrics in results.get("start", {}).items():
        yield name, metrics["seconds"], metrics["idle_mb"], metrics["idle_cpu_ms"]


def render_chart(results):
    bars = [("LiteLLM", "32 in flight", "litellm"), ("Probity, passthrough", "32 in flight", "probity")]
    bars += [
        (
            "Probity, slowest translation",
            max((pair.name for pair in DIALECT_PAIR_SCENARIOS), key=lambda name: _get_cpu_us(results, name)),
            "probity",
        )
    ]
    bars += [("Probity, cache hit", "cache hit", "probity")]
    rates = [(label, 1e6 / _get_cpu_us(results, name, subject)) for label, name, subject in bars]
    rows = []
    for index, (label, rate) in enumerate(rates):
        y, width = 44 + 30 * index, 380 * rate / max(rate for _, rate in rates)
        rows.append(
            f'<text x="200" y="{y + 14}" text-anchor="end">{label}</text>'
            f'<rect x="210" y="{y}" width="{width:.1f}" height="20" fill="{"#2f66c4" if index else "#c2610c"}"/>'
            f'<text x="{216 + width:.1f}" y="{y + 14}">{rate:,.0f}</text>'
        )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 175" width="660" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="660" height="175" rx="6" fill="#fff"/>\n'
        '<text x="14" y="25" font-weight="bold">'
        "Calls per CPU-second: one worker, three questions, 32 in flight</text>\n" + "\n".join(rows) + "\n</svg>\n"
    )


def _format_number(value):
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _get_cpu_us(results, name, subject="probity"):
    return results[name][subject]["cpu_us"]


def _compute_overhead(results, name, key, subject="probity"):
    return results[name][subject][key] - results[name]["direct"][key]


def _compute_litellm_cpu_ratio(results):
    return _get_cpu_us(results, "32 in flight", "litellm") / _get_cpu_us(results, "32 in flight")


def _make_cpu_ratio(name, other):
    return lambda results: _get_cpu_us(results, name) / _get_cpu_us(results, other)


def _make_extremes_maximum(get_metric):
    return lambda results: max(get_metric(results[case.name]["probity"]) for case in EXTREME_REQUESTS)


def _compute_max_translation_ratio(results):
    return max(
        _get_cpu_us(results, pair.name) / _get_cpu_us(results, f"{pair.caller} to {pair.caller}")
        for pair in DIALECT_PAIR_SCENARIOS
    )


def _compute_max_ai_sdk_ratio(results):
    return max(
        _get_cpu_us(results, pair.name) / _get_cpu_us(results, f"{pair.upstream} to {pair.upstream}")
        for pair in AI_SDK_SCENARIOS
    )


def _compute_max_tenfold_ratio(results):
    return max(_get_cpu_us(results, large) / _get_cpu_us(results, small) for small, large in TENFOLD_INPUT_PAIRS)


def _make_max_calibration_us(question):
    return lambda results: max(value for key, value in results["calibration"][question].items() if key.endswith("_us"))


def _make_startup_ratio(key):
    return lambda results: results["start"]["litellm"][key] / results["start"]["probity"][key]


def _build_min_goal(goal):
    return f"≥ {goal}", lambda value: value >= goal


def _build_max_goal(goal):
    return f"≤ {goal}", lambda value: value <= goal


_TARGETS = [
    ("Calls per CPU-second at 32 in flight, times LiteLLM's", _build_min_goal(50), _compute_litellm_cpu_ratio),
    (
        "CPU of the slowest translation, times its caller's passthrough",
        _build_max_goal(1.3),
        _compute_max_translation_ratio,
    ),
    (
        "The same from the AI SDK's dialect, times its provider's passthrough",
        _build_max_goal(1.3),
        _compute_max_ai_sdk_ratio,
    ),
    (
        "LiteLLM's added p50 at 1 in flight, times Probity's",
        _build_min_goal(25),
        lambda results: (
            _compute_overhead(results, "1 in flight", "p50", "litellm")
            / _compute_overhead(results, "1 in flight", "p50")
        ),
    ),
    ("CPU for ten times the input, worst case, times", _build_max_goal(12), _compute_max_tenfold_ratio),
    (
        "An extreme request's memory, as a share of its bound",
        _build_max_goal(1),
        _make_extremes_maximum(lambda metrics: metrics["growth_mb"] / metrics["bound_mb"]),
    ),
    (
        "Longest wait of a small call beside one, in ms",
        _build_max_goal(100),
        _make_extremes_maximum(lambda metrics: metrics["wait_ms"]),
    ),
    (
        "CPU of a cache hit, as a share of a forwarded call",
        _build_max_goal(0.5),
        _make_cpu_ratio("cache hit", "32 in flight"),
    ),
    (
        "CPU with the ledger, times that with no file for it",
        _build_max_goal(1.05),
        _make_cpu_ratio("the ledger", "no ledger file"),
    ),
    (
        "CPU with limits on SQLite, times that on Redis",
        _build_max_goal(1),
        _make_cpu_ratio("limits on SQLite", "limits on Redis"),
    ),
    (
        "CPU of a key's first request with 10,000 keys, times that with 100",
        _build_max_goal(2),
        lambda results: (
            _get_cpu_us(results, "first requests", "10,000") / _get_cpu_us(results, "first requests", "100")
        ),
    ),
    ("CPU with the journal, times that without", _build_max_goal(1.4), _make_cpu_ratio("the journal", "the ledger")),
    (
        "CPU with calibration: auto, times the journal alone, worst case",
        _build_max_goal(1.05),
        lambda results: max(metrics["ratio"] for metrics in results["sampling"].values()),
    ),
    (
        "Added to the slowest call by an automatic fit, in ms",
        _build_max_goal(10),
        lambda results: results["fitting"]["probity"]["fit_max"] - results["fitting"]["probity"]["idle_max"],
    ),
    (
        "Slowest call while the first target fails, in ms",
        _build_max_goal(50),
        lambda results: results["first target down, 1 in flight"]["probity"]["max"],
    ),
    (
        "p99 when 5% of calls hang, as a share of LiteLLM's with a 5 s timeout",
        _build_max_goal(0.33),
        lambda results: (
            results["5% of calls hang"]["probity"]["p99"] / results["5% of calls hang"]["litellm, timeout 5 s"]["p99"]
        ),
    ),
    ("CPU to calibrate a yes/no answer, worst case, in µs", _build_max_goal(30), _make_max_calibration_us("yes/no")),
    ("The same for 60 options", _build_max_goal(150), _make_max_calibration_us("60 options")),
    (
        "CPU to fit 100,000 rows, worst case, in seconds",
        _build_max_goal(60),
        lambda results: max(metrics["fit_seconds"] for metrics in results["calibration"].values()),
    ),
    (
        "Rows a second, in a CSV of a million",
        _build_min_goal(5000),
        lambda results: results["probity run, 1,000,000 rows of CSV"]["probity"]["per_second"],
    ),
    ("Idle CPU, in ms a second", _build_max_goal(1.5), lambda results: results["start"]["probity"]["idle_cpu_ms"]),
    ("LiteLLM's idle memory, times Probity's", _build_min_goal(5), _make_startup_ratio("idle_mb")),
    ("LiteLLM's time to start, times Probity's", _build_min_goal(10), _make_startup_ratio("seconds")),
]

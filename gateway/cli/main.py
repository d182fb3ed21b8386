"""Declares the commands and their options. Each command is implemented in the module of the same name."""

import atexit
import gc
import io
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .. import __version__

if TYPE_CHECKING:
    from ..analysis.rules import RuleExpression


class _NumberRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):  # NaN passes the range check
            self.fail("Expected a number, got NaN.", param, ctx)
        return number


def _parse_rules(_context: click.Context, _parameter: click.Parameter, texts: Sequence[str]) -> "list[RuleExpression]":
    from ..analysis.rules import RuleError, parse_rule

    try:
        return list(map(parse_rule, texts))
    except RuleError as error:
        raise click.BadParameter(str(error)) from None


_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_DATASET_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_Command = TypeVar("_Command", bound=Callable[..., Any])
_PORT = click.IntRange(0, 65535)

_config_option = click.option(
    "--config",
    "config_path",
    type=_EXISTING_FILE,
    help="The config file. By default probity.yaml, or else the provider keys in the environment.",
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
_model_option = click.option("--model", metavar="ALIAS", help="Use this alias instead of each request's model.")
_alias_option = click.option("--alias", metavar="ALIAS", help="Only the decisions of this alias.")
_dialect_option = click.option(
    "--dialect",
    type=click.Choice(["openai", "gemini", "typesafe", "openrouter", "ai-sdk", "perplexity"]),
    help="By default it is detected from each request's fields.",
)
_concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1, 1024), default=16, show_default=True, help="Maximum requests in flight."
)
_rpm_option = click.option(
    "--rpm", type=_NumberRange(0, min_open=True), help="Start at most this many requests a minute."
)
_fresh_option = click.option(
    "--fresh", "ignore_cache", is_flag=True, help="Call the providers even for rows that have a saved answer."
)
_label_option = click.option(
    "--label",
    "labels",
    metavar="QUESTION=COLUMN",
    multiple=True,
    help="The column with a question's correct answers. May be repeated.",
)
_rule_option = click.option(
    "--rule",
    "rules",
    metavar="RULE",
    multiple=True,
    callback=_parse_rules,
    help="A rule by which the app acts, such as 'fraud>=0.85', 'urgency.score>=2.5' or 'topic.selfharm>=0.05'."
    " May be repeated. By default, the standard rules.",
)
_encoding_option = click.option("--encoding", help="The encoding of a CSV or TSV file, such as cp1252 or utf-16.")
_sheet_option = click.option("--sheet", help="The sheet of a workbook, if several have the named columns.")
_since_option = click.option(
    "--since", metavar="WHEN", help="A date or time in UTC, such as 2027-01-31, or an age, such as 7d or 12h."
)


def _add_dataset_options(command: _Command) -> _Command:
    """Add the options that are common to the commands that read a table or a JSONL file of requests."""
    options = (
        click.option("--questions", type=_EXISTING_FILE, help="For a table: a YAML or JSON file with the questions."),
        click.option("--text", metavar="COLUMN", multiple=True, help="For a table: a column to send. May be repeated."),
        *(_encoding_option, _sheet_option, _config_option, _dialect_option, _concurrency_option, _rpm_option),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _build_threshold_option(*default: float, help: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--threshold",
        "thresholds",
        type=_NumberRange(0, 1),
        multiple=True,
        default=default,
        show_default=True,
        help=help,
    )


class _CommandGroup(click.Group):
    """Reports an OSError, such as an unreadable file or a port in use, as a message without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="probity")
def main() -> None:
    """A gateway for decision APIs: any SDK to any provider, with every number verified."""
    atexit.register(gc.freeze)  # skips the final garbage collection, a sixth of a short command's run time
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output would use the ANSI code page, and CSV's CRLF would become CR CR LF.
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")


@main.command()
@_config_option
@click.option("--host", help="Overrides server.host (127.0.0.1).")
@click.option("--port", type=_PORT, help="Overrides server.port (8080).")
@click.option("--workers", type=click.IntRange(1, 256), help="Overrides server.workers (1).")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
def serve(**options: Any) -> None:
    """Run the gateway."""
    from .serve import run_serve

    run_serve(**options)


@main.command()
@_config_option
@click.option("--live", is_flag=True, help="Also test the stores, and make one minimal, billed call to each target.")
@click.option("--no-secrets", is_flag=True, help="For CI: need no secret variable or key file, and connect to nothing.")
@_json_option
def check(**options: Any) -> None:
    """Validate a config, and print each alias's routes."""
    from .check import run_check

    run_check(**options)


@main.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from .schema import print_schema

    print_schema()


@main.command()
@click.option(
    "--config", "config_path", type=_OUTPUT_FILE, default="probity.yaml", show_default=True, help="The file to write."
)
def init(**options: Any) -> None:
    """Write a config for the provider keys in the environment."""
    from .init import run_init

    run_init(**options)


@main.command()
@click.argument("file", metavar="REQUEST.json", type=_EXISTING_FILE)
@_config_option
@_model_option
@_dialect_option
@click.option("--key", "key_name", metavar="NAME", help="Apply the models and upstreams of this key in the config.")
@_json_option
def explain(**options: Any) -> None:
    """Show the request that each target would receive, and where its content can go. Makes no calls."""
    from .explain import run_explain

    run_explain(**options)


@main.command()
@click.argument("file", type=_DATASET_FILE)
@click.option(
    "-o", "--output", type=_OUTPUT_FILE, help="A .csv, .jsonl or .parquet file. Run again with the same one to resume."
)
@_model_option
@click.option(
    "--fallback/--no-fallback", default=True, help="With --no-fallback, only the alias's first target is called."
)
@_add_dataset_options
@click.option("--probabilities", is_flag=True, help="In CSV or Parquet, add a column for each option's probability.")
@click.option("--json", "as_json", is_flag=True, help="Print a table's answers as JSONL, not CSV.")
@click.option("--dry-run", is_flag=True, help="Print the rows, estimated tokens and cost. Makes no calls.")
@click.option(
    "--limit", "row_limit", type=click.IntRange(1, sys.maxsize), metavar="N", help="Use only the first N rows of FILE."
)
@click.option(
    "--max-cost", type=_NumberRange(0), metavar="USD", help="Stop before this run's calls would cost more than USD."
)
def run(**options: Any) -> None:
    """Answer each row of a CSV, TSV, xlsx or Parquet table, or each request of a JSONL file.

    FILE may be - for standard input. The exit status is 1 if any row failed, or the run stopped early.
    """
    from .run import run_file

    run_file(**options)


@main.command()
@click.argument("file", type=_DATASET_FILE)
@click.argument("aliases", metavar="ALIAS...", nargs=-1, required=True)
@_label_option
@_rule_option
@_build_threshold_option(0.7, 0.9, help="A threshold on the first alias, to be matched on the others. May be repeated.")
@click.option(
    "--precision",
    type=_NumberRange(0, 1, min_open=True, max_open=True),
    help="With labels, find the threshold at which this fraction of the passing answers is correct.",
)
@click.option(
    "--min-agreement", type=_NumberRange(0, 1), help="Exit with status 1 if an alias's agreement is below this."
)
@click.option("--fallback/--no-fallback", default=False, help="With --fallback, each alias may call its fallbacks.")
@_fresh_option
@click.option("--html", type=_OUTPUT_FILE, help="Also write a report with plots to this file.")
@_add_dataset_options
@_json_option
def compare(**options: Any) -> None:
    """Send the same rows to several aliases, and compare them with each other and with labels.

    The first alias is the baseline. It may also be a JSONL file that `probity run` wrote. The exit status is 1 if any
    row or call failed.
    """
    from .compare import compare

    compare(**options)


@main.command()
@click.argument("alias")
@click.argument("file", type=_DATASET_FILE, required=False)
@click.option("-o", "--output", type=_OUTPUT_FILE, required=True, help="The JSON file to write.")
@_label_option
@_rule_option
@click.option("--shares-only", is_flag=True, help="Use labels only to report errors, and not to fit.")
@click.option("--from-journal", is_flag=True, help="Fit on shadow traffic, instead of a file. Makes no calls.")
@_since_option
@_build_threshold_option(
    help="Report on P(yes) and the top probability at this threshold, in addition to the rules. May be repeated."
)
@_fresh_option
@_add_dataset_options
@_json_option
def calibrate(**options: Any) -> None:
    """Fit a file that calibrates an alias's targets to its reference target.

    The exit status is 1 if any call failed.
    """
    from .calibrate import calibrate

    calibrate(**options)


@main.command()
@_config_option
@click.option(
    "--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="By default the current month, in UTC."
)
@click.option(
    "--by",
    type=click.Choice(["key", "alias", "target", "day"], case_sensitive=False),
    multiple=True,
    default=["key"],
    show_default=True,
    help="The dimension to group by. May be repeated.",
)
@_json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def spend(**options: Any) -> None:
    """Show a month's requests, tokens and dollars."""
    from .spend import run_spend

    run_spend(**options)


@main.group()
def keys() -> None:
    """Create caller keys."""


@keys.command("new")
@click.argument("name")
def keys_new(name: str) -> None:
    """Print a new secret, and the config lines with its hash."""
    from .keys import print_new_key

    print_new_key(name)


@main.group()
def journal() -> None:
    """Read the journal of decisions.

    The exit status is 2 if it is disabled or cannot be read.
    """


@journal.command("show")
@click.argument("request_id", metavar="ID")
@_config_option
@_json_option
def journal_show(**options: Any) -> None:
    """Show every decision with this request id."""
    from .journal import show_entry

    show_entry(**options)


@journal.command("export")
@click.option("-o", "--output", type=_OUTPUT_FILE, required=True, help="A new .jsonl, .csv or .parquet file.")
@_since_option
@_alias_option
@_config_option
def journal_export(**options: Any) -> None:
    """Write entries to a file, ready to label."""
    from .journal import write_export

    write_export(**options)


@journal.command("label")
@click.argument("file", type=_DATASET_FILE)
@click.option("--id", "id_column", metavar="COLUMN", default="id", show_default=True, help="The column of request ids.")
@_label_option
@click.option("--index", "index_column", metavar="COLUMN", help="The column of each state's index in a batch, from 0.")
@click.option("--key", metavar="NAME", help="Label only this caller key's entries. Required if keys share an id.")
@_encoding_option
@_sheet_option
@_config_option
@_json_option
def journal_label(**options: Any) -> None:
    """Store the true answers of past decisions, from a CSV, TSV, xlsx, Parquet or JSONL file.

    The exit status is 1 if any row was skipped, or if an invalid file prevented the import.
    """
    from .label_import import import_labels

    import_labels(**options)


@journal.command("accuracy")
@_alias_option
@click.option("--key", metavar="NAME", help="Only the decisions of this caller key.")
@_since_option
@click.option(
    "--rule",
    "rules",
    metavar="RULE",
    multiple=True,
    callback=_parse_rules,
    help="Give the action rate, precision and recall of a rule, such as 'fraud>=0.85'. May be repeated.",
)
@click.option(
    "--precision",
    type=_NumberRange(0, 1, min_open=True, max_open=True),
    help="Certify the threshold at which this fraction of the passing answers is correct. Needs unbiased labels.",
)
@click.option(
    "--default-label",
    "default_labels",
    metavar="QUESTION=VALUE",
    multiple=True,
    help="The label of a decision that has none after --min-age, such as fraud=no. May be repeated.",
)
@click.option("--min-age", metavar="AGE", help="How long an outcome can take to arrive, such as 60d.")
@_config_option
@_json_option
def journal_accuracy(**options: Any) -> None:
    """Score past decisions against their labels, by question and model version."""
    from .accuracy import show_accuracy

    show_accuracy(**options)


@journal.command("drift")
@_alias_option
@_config_option
@_json_option
def journal_drift(**options: Any) -> None:
    """Compare the last day's answers with those of the week before.

    The exit status is 1 if any question's answers have drifted.
    """
    from .journal import show_drift

    show_drift(**options)


@journal.command("delete")
@click.option("--user", "user_ids", metavar="ID", multiple=True, help="An end user's id. Repeatable.")
@click.option("--request-id", "request_ids", metavar="ID", multiple=True, help="A request's id. Repeatable.")
@click.option("--key", metavar="NAME", help="Delete only this caller key's entries. The default is every key's.")
@_config_option
@_json_option
def journal_delete(**options: Any) -> None:
    """Erase the entries of an end user or a request id.

    Their labels, and any wording that only they use, are erased too. The exit status is 2 if that is incomplete.
    """
    from .journal_delete import delete_entries

    delete_entries(**options)


@main.command()
@click.option("--port", type=_PORT, default=8090, show_default=True)
@click.option("--latency", type=_NumberRange(0), default=0, help="Seconds to wait before each answer.")
@click.option("--script", type=_EXISTING_FILE, help="A YAML or JSON file of scripted answers and model accuracies.")
@click.option("--replay", type=_EXISTING_FILE, help="Answer from this JSONL journal export, and refuse other requests.")
def simulate(**options: Any) -> None:
    """Simulate the four providers on loopback, with fault injection."""
    from .simulate import simulate

    simulate(**options)


@main.command()
@click.option("--serve", "keep_serving", is_flag=True, help="Leave the gateway and its console running.")
@click.option("--port", type=_PORT, default=8080, show_default=True, help="The gateway's port, with --serve.")
def demo(**options: Any) -> None:
    """Run a demonstration against simulated providers. Needs no key."""
    from .demo.runner import run_demo

    run_demo(**options)

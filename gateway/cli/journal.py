"""The commands `probity journal show`, `export` and `drift`."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import click
import msgspec

from ...decision.description import QuestionDescription
from ...decision.errors import truncate_text
from ...decision.jsontext import dump_json, parse_for_display
from ..analysis import drift
from ..datasets.columns import ColumnOptions, collect_answer_columns
from ..datasets.csv_writer import CSV_ENCODING, write_csv
from ..datasets.parquet import PARQUET_EXTENSION, require_pyarrow
from ..journal.database import FILE_NAME, JournalDatabase
from ..journal.entry import JournalEntry
from ..journal.entry_view import EntryView, OutcomeView, render_entry
from ..journal.question_statistics import iter_question_statistics
from ..journal.rollups import HOUR
from ..stores.connection import StoreUnavailableError
from . import export
from .terminal import (
    convert_errors,
    escape_control_characters,
    load_state_config,
    print_heading,
    print_json,
    print_table,
)

_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_WORDING_HINT = "The text of questions is kept only with journal.questions: true."


class JournalUnavailableError(click.ClickException):
    exit_code = 2  # 1 means that `show` found no entry, or that `drift` found a shift


@contextmanager
def open_journal(config_path: Path | None) -> Iterator[JournalDatabase]:
    try:
        state_config = load_state_config(config_path)
    except click.ClickException as error:
        raise JournalUnavailableError(error.message) from None
    if not state_config.journal:
        raise JournalUnavailableError(
            "The journal is disabled. To enable it, add `journal: {keep_days: 30}` to the config."
        )
    if not state_config.journal.url and state_config.state_dir and not (state_config.state_dir / FILE_NAME).exists():
        raise JournalUnavailableError(
            f"There is no journal in {state_config.state_dir}. Is that the gateway's state_dir?"
        )
    with closing(JournalDatabase(state_config)) as database:
        try:
            yield database
        except StoreUnavailableError as error:
            raise JournalUnavailableError(f"The journal cannot be read ({error}).") from None


def show_entry(request_id: str, config_path: Path | None, as_json: bool) -> None:
    with open_journal(config_path) as database:
        entries = list(map(render_entry, database.iter_entries(request_id=request_id)))
    if not entries:
        raise click.ClickException(escape_control_characters(f"The journal has no entry with the id {request_id}."))
    if as_json:
        print_json({"entries": list(map(_convert_for_display, entries))})
        return
    for entry in entries:
        _print_entry(entry)


def _print_entry(entry: EntryView) -> None:
    batch_suffix = "" if entry.batch_index is None else f", state {entry.batch_index}"
    print_heading(f"{entry.id}{batch_suffix}, at {entry.time}")
    click.echo(escape_control_characters(f"Key {entry.key or '(none)'}, alias {entry.alias}, {entry.dialect} dialect."))
    if entry.content is msgspec.UNSET:
        content = f"not kept; its hash is {entry.content_hash}"
    else:
        content = truncate_text(_format_value(entry.content), 500)
    click.echo(escape_control_characters(f"Content: {content}"))
    if any(question.wording_digest for question in entry.questions):
        click.echo(f"Wording: not stored. {_WORDING_HINT}")
    _print_outcome(entry, entry.questions)
    if label_rows := [
        (answer.name, _format_value(answer.label), answer.label_source, answer.label_time)
        for answer in entry.answers
        if answer.label_source
    ]:
        click.echo()
        print_table(("question", "label", "source", "time"), label_rows)
    for shadow in entry.shadows:
        print_heading(f"Its shadow, {shadow.alias}")
        _print_outcome(shadow, entry.questions)


def _print_outcome(outcome: OutcomeView, questions: Sequence[QuestionDescription]) -> None:
    click.echo()
    if outcome.error:
        click.echo(escape_control_characters(f"Error {outcome.error['code']}: {outcome.error['message']}"))
    else:
        answer_rows = [
            [
                answer.name,
                _format_wording(question),
                *map(_format_value, (answer.answer, answer.probability, answer.score, answer.model)),
            ]
            for question, answer in zip(questions, outcome.answers, strict=True)
        ]
        print_table(("question", "asks", "answer", "probability", "score", "model"), answer_rows)
    click.echo()
    if outcome.attempts:
        attempt_rows = [
            (attempt.target, attempt.outcome, attempt.detail, attempt.start_ms, attempt.duration_ms, attempt.cost_usd)
            for attempt in outcome.attempts
        ]
        headers = ("target", "outcome", "detail", "start_ms", "ms", "cost_usd")
        print_table(headers, [list(map(_format_value, row)) for row in attempt_rows])
    else:
        click.echo("It came from the cache." if outcome.cache in ("hit", "shared") else "No target was called.")


def _format_wording(question: QuestionDescription) -> str:
    if question.wording_digest:
        return f"(digest {question.wording_digest})"
    return truncate_text(question.instructions or " / ".join(filter(None, question.criteria)), 50)


def _convert_for_display(value: object) -> object:
    """Convert Structs and raw JSON to builtin types, without rounding any number."""
    return parse_for_display(msgspec.json.encode(value))


def _format_value(value: object) -> str:
    value = _convert_for_display(value)
    return "" if value is None else value if isinstance(value, str) else dump_json(value).decode()


def write_export(output: Path, config_path: Path | None, since: str | None, alias: str | None) -> None:
    start, extension = parse_since_timestamp(since) if since else 0, output.suffix.lower()
    if extension not in (".jsonl", ".csv", PARQUET_EXTENSION):
        raise click.BadParameter("Its name must end in .jsonl, .csv or .parquet.", param_hint="-o")
    if output.exists():
        raise click.ClickException(f"{output} already exists. Choose another -o.")
    entry_count = content_count = omitted_wording_count = 0

    def count_entries(entries: Iterator[JournalEntry]) -> Iterator[JournalEntry]:
        nonlocal entry_count, content_count, omitted_wording_count
        for entry in entries:
            entry_count += 1
            content_count += bool(entry.content)
            omitted_wording_count += entry.questions.is_wording_omitted
            yield entry

    with convert_errors(), open_journal(config_path) as database:
        entries = count_entries(database.iter_entries(alias=alias, since=start, until=database.read_end_time()))
        question_sets = (question_set.descriptions for question_set in database.iter_question_sets(alias, start))
        hint = "Choose an --alias, or a .jsonl file."
        answer_columns = {} if extension == ".jsonl" else collect_answer_columns(question_sets, ColumnOptions(), hint)
        columns, rows = export.build_table_columns(answer_columns), export.iter_table_rows(entries, answer_columns)
        if extension == PARQUET_EXTENSION:
            require_pyarrow(output)
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if extension == ".csv":
                with open(descriptor, "w", encoding=CSV_ENCODING, newline="") as csv_file:
                    write_csv(csv_file, chain([list(columns)], rows))
            elif extension == PARQUET_EXTENSION:
                from ..datasets.parquet.writer import write_parquet

                with open(descriptor, "wb") as file:
                    write_parquet(file, columns, rows)
            else:
                with open(descriptor, "wb") as file:
                    file.writelines(map(export.render_jsonl_line, entries))
        except BaseException:
            output.unlink()  # a partial file could be mistaken for a complete export
            raise
    click.echo(f"Wrote {entry_count:,} entries to {output}.", err=True)
    if content_count < entry_count:
        click.echo(
            f"{entry_count - content_count:,} have no content, which is kept only with journal.content: true.", err=True
        )
    if omitted_wording_count:
        click.echo(
            f"{omitted_wording_count:,} have no wording, so a score's answer is its level's number. {_WORDING_HINT}",
            err=True,
        )


def parse_since_timestamp(text: str) -> float:
    """Parse an age such as "7d", or an ISO 8601 time that defaults to UTC, as Unix time in seconds."""
    if age_match := re.fullmatch(r"(\d{1,6})([mhd])", text.lower()):
        return max(0, time.time() - int(age_match[1]) * _UNIT_SECONDS[age_match[2]])
    try:
        parsed_time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            "Give a date such as 2027-01-31, or an age such as 7d.", param_hint="--since"
        ) from None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()


def show_drift(config_path: Path | None, alias: str | None, as_json: bool) -> None:
    now = time.time()
    with open_journal(config_path) as database:
        read_rollups = partial(database.iter_rollups, "answers", HOUR, now - drift.LOOKBACK_SECONDS, alias=alias)
        results = drift.detect_drift(drift.group_by_period(iter_question_statistics(database, read_rollups), now))
    shift_count = sum(result.verdict == "shift" for result in results)
    if as_json:
        print_json({"shifts": shift_count, "rows": msgspec.to_builtins(results)})
    elif results:
        headers = ("alias", "question", "level", "model", "against", "week", "day", "largest change", "verdict")
        print_table(headers, list(map(_format_drift_row, results)))
        click.echo(
            f"\n{shift_count} of {len(results)} have shifted."
            f" A comparison needs {drift.MIN_SAMPLE_SIZE} answers on each side."
        )
        if any(result.level != "wording" for result in results):
            click.echo("Questions whose wording varies are pooled by name, with # for digits, or else by type.")
    else:
        click.echo(f"No questions were asked {drift.MIN_DAILY_COUNT} times or more in the last day.")
    sys.exit(shift_count > 0)


def _format_drift_row(result: drift.DriftResult) -> list[str]:
    names = (result.alias, result.question, result.level, result.model, result.baseline_model)
    cells = (*names, result.week_count, result.day_count)
    change = result.change
    change_text = f"{truncate_text(change.metric, 40)}: {change.before:.2f} to {change.now:.2f}" if change else ""
    return [*(truncate_text(str(cell), 40) for cell in cells), change_text, result.verdict]

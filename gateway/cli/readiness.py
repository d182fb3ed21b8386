"""The calibration section of `probity check`: whether each target is ready, from the journal or the alias's file."""

from contextlib import closing
from datetime import UTC, datetime

import click
from msgspec import structs

from ...decision.groups import MIN_FIT_ROW_COUNT
from ..analysis.formatting import format_percent
from ..config.schema import Config
from ..journal.model_versions import read_latest_models
from ..pipeline.stored_calibration import load_stored_calibrations
from ..routing.readiness import AliasReadiness, GroupReadiness, TargetReadiness, assess_readiness
from ..routing.table import RoutingTable
from ..stores.backend import get_date
from ..stores.connection import StoreUnavailableError
from .terminal import escape_control_characters, print_table

_MAX_GROUP_COUNT = 15
_COLUMN_HEADERS = ("question", "type", "grouped by", "state", "pairs", "rate gap, points", "actions that differ")


def read_readiness(config: Config, table: RoutingTable) -> dict[str, AliasReadiness]:
    """Return the readiness of each calibrated alias, by name. A missing or unreadable journal becomes a notice."""
    error, latest_models = load_stored_calibrations(config, table), None
    has_journal, capped_aliases = False, set()
    if config.journal and not error and any(alias.calibration for alias in config.models.values()):
        from ..journal.database import JournalDatabase  # SQLAlchemy is imported only if the journal is enabled

        try:
            with closing(JournalDatabase(config)) as database:
                has_journal = database.exists()
                latest_models = read_latest_models(database) if has_journal else None
                capped_aliases = {
                    name
                    for name, alias in config.models.items()
                    if has_journal and (settings := alias.auto_calibration)
                    if database.sample_counters.read_total(get_date(), name) >= settings.max_calls_per_day
                }
        except StoreUnavailableError as read_error:
            error = str(read_error)

    def add_notice(alias: AliasReadiness) -> AliasReadiness:
        if error:
            unknown = "the stored maps" if alias.source == "auto" else "the current model versions"
            return structs.replace(alias, notice=f"The journal cannot be read ({error}), so {unknown} are unknown.")
        if alias.source == "auto" and not has_journal:
            notice = f"There is no journal in {config.state_dir} yet. Sampling starts with the gateway's first request."
            return structs.replace(alias, notice=notice)
        if alias.alias in capped_aliases:
            notice = f"{alias.notice or ''} Sampling has reached max_calls_per_day, and resumes at 00:00 UTC."
            return structs.replace(alias, notice=notice.strip())
        return alias

    return {alias.alias: add_notice(alias) for alias in assess_readiness(table.aliases.values(), latest_models)}


def print_readiness(alias: AliasReadiness) -> None:
    source = "automatic" if alias.source == "auto" else "from a file"
    if alias.fit_time:
        source += f", last fit {datetime.fromtimestamp(alias.fit_time, UTC):%Y-%m-%d %H:%M} UTC"
    click.echo(escape_control_characters(f"Calibration to the reference, {alias.reference} ({source})"))
    if alias.notice:
        click.echo(escape_control_characters(alias.notice))
    for target in alias.targets:
        _print_target(target)


def _print_target(target: TargetReadiness) -> None:
    click.echo()
    summary = f"{target.target}: {target.state.replace('_', ' ')}. {target.detail or ''}"
    click.echo(escape_control_characters(summary.rstrip()))
    if target.groups:
        print_table(_COLUMN_HEADERS, map(_format_group, target.groups[:_MAX_GROUP_COUNT]))
    if target.group_count > _MAX_GROUP_COUNT:
        click.echo(f"These are the {_MAX_GROUP_COUNT} least ready of {target.group_count} groups. --json has them all.")


def _format_group(group: GroupReadiness) -> tuple[object, ...]:
    before, after = group.rate_gap_before, group.rate_gap_after
    differing_shares = group.differing_share_before, group.differing_share_after
    is_pending = (group.state, group.level) == ("collecting", "type")  # a fixed question has yet to get its own group
    return (
        group.question,
        group.type,
        "-" if is_pending else f"{group.level} {group.digest}",
        group.state.replace("_", " "),
        f"{group.pair_count} of {MIN_FIT_ROW_COUNT}" if group.pair_count < MIN_FIT_ROW_COUNT else group.pair_count,
        "-" if before is None or after is None else f"{100 * before:.1f} -> {100 * after:.1f}",
        "-" if None in differing_shares else " -> ".join(map(format_percent, differing_shares)),
    )

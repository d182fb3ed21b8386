"""Renders `probity compare --html`: a self-contained file with no scripts and no external requests."""

import base64
import hashlib
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..formatting import format_fixed
from .accumulator import ComparisonResult
from .plots import build_group_plots
from .tables import (
    build_action_table,
    build_alias_tables,
    build_headlines,
    build_pair_tables,
    describe_short_groups,
    list_accuracies,
)

_MAX_PLOTTED_GROUP_COUNT = 20
_TEMPLATE_DIRECTORY = Path(__file__).parent
_REPORT_PREFIX_PATTERN = re.compile(rb"\s*<!doctype html>.*<title>Probity comparison</title>", re.DOTALL)


def render_report(result: ComparisonResult, input_name: str) -> str:
    summary = result.summary
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["format_fixed"] = format_fixed
    style = (_TEMPLATE_DIRECTORY / "report.css").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        summary=summary,
        headlines=build_headlines(summary),
        alias_tables=build_alias_tables(summary),
        build_pair_tables=build_pair_tables,
        build_action_table=build_action_table,
        short_groups=describe_short_groups(summary),
        accuracies=list_accuracies(summary)[:_MAX_PLOTTED_GROUP_COUNT],
        plots={
            alias: [build_group_plots(item) for item in samples[:_MAX_PLOTTED_GROUP_COUNT] if item.sample.pairs]
            for alias, samples in result.samples.items()
        },
        input_name=input_name,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )


def can_overwrite_report(path: Path) -> bool:
    """Return False if `path` is a non-empty regular file other than a comparison report."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        prefix = file.read(1024)
    return not prefix or bool(_REPORT_PREFIX_PATTERN.match(prefix))

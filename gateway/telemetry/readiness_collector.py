"""Exports calibration readiness as gauges that are computed for each scrape.

Every worker holds the same stored state, so these bypass the per-worker metric files. In those, a series could never
be removed, and the groups that no longer exist would accumulate.
"""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..routing.readiness import GroupReadiness, assess_readiness, count_groups_by_state
from ..routing.table import Alias

MAX_GROUP_COUNT = 20
"""For each target of an alias. `calibration_groups` also counts the others."""

_TARGET_LABELS = ("alias", "target")
_GROUP_LABELS = (*_TARGET_LABELS, "question", "type", "level", "digest")


class ReadinessCollector(Collector):
    def __init__(self) -> None:
        self.aliases: Iterable[Alias] = ()

    def describe(self) -> list[GaugeMetricFamily]:
        return self.collect()

    def collect(self) -> list[GaugeMetricFamily]:
        failing = _create_gauge("samples_failing", "1 while the target fails its samples", *_TARGET_LABELS)
        group_counts = _create_gauge("groups", "Question groups, by state", *_TARGET_LABELS, "state")
        pair_counts = _create_gauge("pairs", "A group's pairs, with its state", *_GROUP_LABELS, "state")
        rate_gaps = _create_gauge("rate_gap", "Gap to the reference's action rate", *_GROUP_LABELS, "stage")
        differing_shares = _create_gauge("differing_share", "Share of actions that differ", *_GROUP_LABELS, "stage")
        for alias in assess_readiness(self.aliases):
            for target in alias.targets:
                if target.state == "unknown":
                    continue
                target_labels = alias.alias, target.target
                failing.add_metric(target_labels, bool(target.sample_error))
                for state, count in count_groups_by_state(target).items():
                    group_counts.add_metric((*target_labels, state), count)
                for group_labels, group in _select_groups(target.groups).items():
                    labels = *target_labels, *group_labels
                    pair_counts.add_metric((*labels, group.state), group.pair_count)
                    for family, stage, value in (
                        (rate_gaps, "before", group.rate_gap_before),
                        (rate_gaps, "after", group.rate_gap_after),
                        (differing_shares, "before", group.differing_share_before),
                        (differing_shares, "after", group.differing_share_after),
                    ):
                        if value is not None:
                            family.add_metric((*labels, stage), value)
        return [failing, group_counts, pair_counts, rate_gaps, differing_shares]


def _select_groups(groups: Iterable[GroupReadiness]) -> dict[tuple[str, ...], GroupReadiness]:
    """Return the groups with the most pairs, by their label values, which truncated names could otherwise repeat."""
    largest_groups = sorted(groups, key=lambda group: -group.pair_count)[:MAX_GROUP_COUNT]
    return {(group.question, group.type, group.level, group.digest): group for group in reversed(largest_groups)}


def _create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"probity_calibration_{name}", description, labels=labels)

import json

import pytest

from probity.gateway.analysis.calibration.recent_pairs import collect_recent_pairs
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import store_labels
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.journals import open_database, prune_fully
from tests.support.processes import write_config
from tests.support.sampled_journal import FALLBACK, SampledJournal


@pytest.fixture
def journal(tmp_path):
    config = build_config({"m": build_alias("typesafe", "openai")}, journal={"keep_days": 1})
    with open_database(write_config(tmp_path / "probity.yaml", config)) as database:
        yield SampledJournal(database)


def label_entries(database, counts_by_source):
    entries = iter(list(database.iter_entries()))
    for source, count in counts_by_source.items():
        items = [LabelItem(next(entries).request_id, {"fraud": True}) for _ in range(count)]
        store_labels(database, items, source, None)


def fit_from_journal(directory):
    result = run_cli("calibrate", "m", "--from-journal", "-o", "m.json", "--json", cwd=directory)
    return json.loads(result.stdout)["maps"][0]


@pytest.mark.parametrize(
    ("counts_by_source", "expected_count"),
    [
        ({"import": 94}, 0),
        ({"uncertainty": 30, "feedback": 30, "audit": 20}, 20),
        ({"uncertainty": 5, "feedback": 85, "audit": 5}, 95),
    ],
    ids=["partial", "audits only", "nearly complete"],
)
def test_fits_use_only_unbiased_labels(tmp_path, journal, counts_by_source, expected_count):
    journal.add_pairs(100)
    label_entries(journal.database, counts_by_source)
    samples = collect_recent_pairs(journal.database, journal.key, journal.update_state().progress)[FALLBACK]
    (group,), _ = samples.partition_groups(FALLBACK)
    assert sum(row.pair.label is not None for row in group.values) == expected_count
    assert fit_from_journal(tmp_path)["labelled"] == expected_count


def test_entries_that_remain_only_for_their_labels_are_not_fitted(tmp_path, journal):
    journal.add_pairs(160, age=3 * 86400)
    label_entries(journal.database, {"import": 150})
    journal.add_pairs(100)
    prune_fully(journal.database)
    assert len(list(journal.database.iter_entries())) == 250
    assert fit_from_journal(tmp_path)["rows"] == 100

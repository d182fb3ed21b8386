"""The questions page's bounded scan of labels."""

import pytest

from probity.gateway.console import accuracy
from tests.support.journals import open_database, write_journal_config
from tests.support.scored_journal import build_fraud_decision, write_decisions


@pytest.fixture
def config(tmp_path, journal_config):
    return write_journal_config(tmp_path, **journal_config)


def read_section(config_path, key=None):
    with open_database(config_path) as database:
        return accuracy.AccuracyReader().read_section(database, key, None, rollups=[])


def test_a_key_sees_only_its_own_labels(config):
    write_decisions(config, [build_fraud_decision(0.9, 1), build_fraud_decision(0.9, 0, key="other", model="v2")])
    assert [row["model"] for (row,) in read_section(config, "other").groups] == ["v2"]
    assert read_section(config, "unused").groups == []


def test_only_the_newest_labels_are_read(config, monkeypatch):
    monkeypatch.setattr(accuracy, "_MAX_LABEL_COUNT", 20)
    write_decisions(config, [build_fraud_decision(0.9, label) for label in [0] * 30 + [1] * 20])
    section = read_section(config)
    assert [(row["label_count"], row["accuracy"]) for (row,) in section.groups] == [(20, 1)]
    assert "newest 20 labels" in section.notes[-1]


def test_labels_are_not_complete_where_unlabelled_entries_were_not_read(config, monkeypatch):
    monkeypatch.setattr(accuracy, "_MAX_UNLABELLED_COUNT", 20)
    write_decisions(config, [build_fraud_decision(0.9, label) for label in [1, None] * 30 + [1] * 20])
    ((row,),) = read_section(config).groups
    assert (row["label_count"], row["biased"], row["unbiased"]["label_count"]) == (50, True, 20)

"""Resolving `journal.content` and `journal.questions` with an alias's overrides."""

import pytest

from probity.gateway.config.loader import ConfigError
from probity.gateway.config.schema import JournalPolicy
from tests.support.harness import build_alias, build_config, load_config


def load_journal_policy(journal, overrides):
    config = build_config({"m": build_alias("typesafe", journal=overrides)}, journal=journal)
    return load_config(config).get_journal_policy("m")


@pytest.mark.parametrize(
    ("journal", "overrides", "expected_policy"),
    [
        (None, {"content": False}, JournalPolicy()),
        ({}, {}, JournalPolicy()),
        ({"questions": True}, {}, JournalPolicy(questions=True)),
        ({"content": True}, {}, JournalPolicy(content=True, questions=True)),
        ({"content": True}, {"content": False}, JournalPolicy()),
        ({"content": True}, {"content": False, "questions": True}, JournalPolicy(questions=True)),
        ({"questions": True}, {"questions": False}, JournalPolicy()),
        ({"questions": False}, {"content": True}, JournalPolicy(content=True, questions=True)),
    ],
)
def test_alias_overrides_the_journal_and_content_implies_questions(journal, overrides, expected_policy):
    assert load_journal_policy(journal, overrides) == expected_policy


@pytest.mark.parametrize(
    ("journal", "overrides", "expected_message"),
    [
        (None, {"content": True}, "models.m.journal: has no effect"),
        ({"content": True, "questions": False}, {}, " journal.questions: cannot be false"),
        ({"content": True}, {"questions": False}, "models.m.journal.questions: cannot be false"),
    ],
)
def test_setting_that_would_be_ignored_is_a_config_error(journal, overrides, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_journal_policy(journal, overrides)

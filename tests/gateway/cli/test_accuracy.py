"""`probity journal accuracy`, on generated decisions."""

import pytest

from probity.gateway.journal.entry import SAMPLE_PREFIX, StoredAttempt, StoredOutcome
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.journals import open_database, prune_fully, rollback_to_version_2, write_journal_config
from tests.support.scored_journal import (
    ScoredDecision,
    build_fraud_decision,
    read_accuracy,
    run_accuracy,
    write_decisions,
)

YES, NO = 1, 0


@pytest.fixture
def config(tmp_path):
    return write_journal_config(tmp_path, keep_days=90)


def score_decisions(config, decisions, *arguments):
    write_decisions(config, decisions)
    (row,) = read_accuracy(config, *arguments)["questions"]
    return row


def select_fields(row, *names):
    return tuple(row[name] for name in names)


def test_each_role_is_scored_on_the_answer_that_the_app_got(tmp_path, journal_config):  # noqa: F811
    config = write_journal_config(tmp_path, **journal_config)
    failed, answered = StoredAttempt("a/x", "unavailable", 0, 1), StoredAttempt("b/y", "ok", 1, 1)
    yes, no = [("y", None, 0.9)], [("y", None, 0.2)]
    outcomes = [
        [StoredOutcome(yes, "v1"), StoredOutcome(no, "s1", shadow="next")],
        [StoredOutcome(yes, "v1"), StoredOutcome(yes, "f1", shadow=SAMPLE_PREFIX + "b/y")],
        [StoredOutcome(no, "v1", cache="hit")],
        [StoredOutcome(yes, "f1", trail=[failed, answered], uncalibrated={0: no[0]})],
        [StoredOutcome(yes, "v1", models=["big"], escalated=[0])],
        [StoredOutcome([("r", None)], "v1")],
        [StoredOutcome(error={"code": "timeout"})],
    ]
    write_decisions(config, [ScoredDecision(item, label) for item in outcomes for label in (YES, None)] * 5)
    report = read_accuracy(config)
    names = ("model", "roles", "shadow", "decision_count", "label_count", "accuracy")
    assert [select_fields(row, *names) for row in report["questions"] + report["totals"]] == [
        ("v1", {"first": 20, "cached": 10}, None, 30, 15, 2 / 3),
        ("f1", {"fallback": 10}, None, 10, 5, 1),
        ("big", {"escalation": 10}, None, 10, 5, 1),
        ("s1", {"shadow": 10}, "next", 10, 5, 0),
        ("f1", {"sample": 10}, "b/y", 10, 5, 1),
        ("(all served)", {"first": 20, "cached": 10, "fallback": 10, "escalation": 10}, None, 50, 25, 0.8),
    ]
    assert select_fields(report["questions"][3]["paired"], "labelled", "baseline_accuracy", "accuracy") == (5, 1, 0)


@pytest.mark.parametrize("store_wording", [False, True])
def test_changing_wording_is_pooled_by_name_and_a_fixed_question_stays_apart(config, store_wording):
    questions = [{f"doc_{index}": ("noul", f"Is {index} relevant?", None)} for index in range(300)]
    decisions = [build_fraud_decision(0.9, index % 2 or None, questions=item) for index, item in enumerate(questions)]
    fixed_question = {"doc_0": ("noul", "Is it fixed?", None)}
    decisions += [build_fraud_decision(0.9, label, questions=fixed_question) for label in [NO] + [None] * 19]
    write_decisions(config, decisions, store_wording=store_wording)
    names = ("question", "level", "decision_count", "label_count", "accuracy")
    assert [select_fields(row, *names) for row in read_accuracy(config)["questions"]] == [
        ("doc_#", "name", 300, 150, 1),
        ("doc_0", "wording", 20, 1, 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_counts"),
    [((), [3]), (("--since", "2d"), [2]), (("--key", "other"), [1]), (("--alias", "m"), [3]), (("--alias", "x"), [])],
)
def test_filters_select_decisions(config, arguments, expected_counts):
    fields = [{"age_days": 3}, {"key": "other"}, {}]
    write_decisions(config, [build_fraud_decision(0.9, label, **item) for item in fields for label in (YES, None)])
    rows = read_accuracy(config, *arguments)["questions"]
    assert [row["label_count"] for row in rows] == expected_counts
    assert [row["decision_count"] / 2 for row in rows] == expected_counts


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("urgency.score>=1.5", (0.5, 0.5, 1)),
        ("urgency.score<1", (0.25, 1, 0.5)),
        ("urgency.2>0.3", (0.5, 0.5, 1)),
        ("urgency.top>=0.6", (0.75, 2 / 3, 1)),
        ("urgency.confidence>=0.99", (0.25, 1, 0.5)),
    ],
)
def test_a_rule_has_its_action_rate_precision_and_recall(config, rule, expected):
    questions = {"urgency": ("score", "How urgent?", ["low", "medium", "high"])}
    answers = [(2, [0, 0, 1], 2), (1.6, [0, 0.4, 0.6], 1), (0.2, [0.8, 0.2, 0], 0), (1, [0.3, 0.4, 0.3], 0)]
    decisions = [
        ScoredDecision([StoredOutcome([("s", None, score, probabilities)], "v1")], label, questions=questions)
        for score, probabilities, label in answers
    ]
    (result,) = score_decisions(config, decisions, "--rule", rule)["rules"]
    assert select_fields(result, "action_rate", "precision", "recall") == expected


def test_an_upper_bound_is_certified_in_its_own_direction(config):
    decisions = [build_fraud_decision(0.03, NO)] * 200 + [build_fraud_decision(0.04, YES)] * 100
    (result,) = score_decisions(config, decisions, "--rule", "fraud<0.1", "--precision", 0.98)["rules"]
    assert result["certificate"]["threshold"] == 0.03


@pytest.mark.parametrize("source", ["feedback", "import", "uncertainty"])
def test_labels_of_only_the_positives_are_biased_and_get_no_certificate(config, source):
    decisions = [build_fraud_decision(0.9, YES, source=source)] * 200 + [build_fraud_decision(0.9)] * 200
    decisions += [build_fraud_decision(0.1)] * 400
    row = score_decisions(config, decisions, "--precision", 0.98)
    assert select_fields(row, "accuracy", "biased", "verdict", "threshold") == (1, True, "biased", None)
    output = run_accuracy(config, "--precision", 0.98).stdout
    assert "100.0% (98.1% to 100.0%)  BIASED" in output
    assert "needs about 298 random audits, and has 0; or 560 more labels" in output


def test_audits_certify_without_the_other_labels(config):
    decisions = [build_fraud_decision(0.9, YES, source="audit")] * 150 + [build_fraud_decision(0.9)] * 400
    row = score_decisions(config, decisions + [build_fraud_decision(0.9, NO)] * 50, "--precision", 0.98)
    assert select_fields(row, "accuracy", "biased", "threshold", "basis") == (0.75, True, 0.9, "audits")
    assert select_fields(row["unbiased"], "label_count", "accuracy") == (150, 1)


def test_audits_of_one_key_certify_only_that_key(config):
    decisions = [build_fraud_decision(0.9, YES, source="audit")] * 150 + [build_fraud_decision(0.9, key="other")] * 50
    row = score_decisions(config, decisions, "--precision", 0.98)
    assert select_fields(row, "biased", "verdict") == (True, "biased")
    assert read_accuracy(config, "--precision", 0.98, "--key", "app")["questions"][0]["verdict"] == "holds"


def test_missing_labels_cannot_hide_the_errors_of_a_rare_rule(config):
    decisions = [build_fraud_decision(0.9, YES)] * 40 + [build_fraud_decision(0.9)] * 40
    decisions += [build_fraud_decision(0.1, NO)] * 920
    row = score_decisions(config, decisions, "--precision", 0.9, "--rule", "fraud>=0.85")
    assert row["biased"] is False
    assert row["rules"][0]["basis"] is None
    assert row["rules"][0]["certificate"]["verdict"] == "needs_labels"


def test_labels_that_outlive_the_unlabelled_entries_are_not_complete(config):
    write_decisions(config, [build_fraud_decision(0.9, label, age_days=100) for label in (YES, None) * 200])
    with open_database(config) as database:
        prune_fully(database)
    (row,) = read_accuracy(config, "--precision", 0.98)["questions"]
    names = ("question", "decision_count", "label_count", "biased", "verdict")
    assert select_fields(row, *names) == ("fraud", 200, 200, True, "biased")


def test_a_default_label_scores_only_the_mature_period_that_was_not_pruned(config):
    decisions = [build_fraud_decision(0.9, label, age_days=age) for age in (100, 70, 1) for label in (None, YES, None)]
    write_decisions(config, [*decisions * 10, build_fraud_decision(0.9, age_days=99)])
    with open_database(config) as database:
        prune_fully(database)
    (row,) = read_accuracy(config, "--default-label", "fraud=no", "--min-age", "60d")["questions"]
    assert select_fields(row, "label_count", "default_count", "accuracy", "biased") == (30, 20, 1 / 3, False)


@pytest.mark.parametrize("labels", [(None, YES), (NO, YES)])
def test_an_earlier_attempt_of_a_labelled_request_is_not_scored(tmp_path, journal_config, labels):  # noqa: F811
    decisions = [build_fraud_decision(0.9, label, request_id="retried", source="audit") for label in labels]
    config = write_journal_config(tmp_path, **journal_config)
    row = score_decisions(config, [*decisions, build_fraud_decision(0.1)], "--default-label=fraud=no", "--min-age=0m")
    assert select_fields(row, "decision_count", "default_count", "accuracy") == (2, 1, 1)


def test_a_min_age_beyond_every_entry_is_explained(config):
    write_decisions(config, [build_fraud_decision(0.9)])
    assert "journal.keep_days" in run_accuracy(config, "--default-label", "fraud=no", "--min-age", "99d").stdout


def test_a_journal_without_the_labels_table_is_read(config):
    write_decisions(config, [build_fraud_decision(0.9)])
    with open_database(config) as database:
        rollback_to_version_2(database)
    assert "No decision of the period has a label" in run_accuracy(config).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--default-label fraud=no", "needs --min-age"),
        ("--default-label fraud --min-age 1d", "Expected QUESTION=VALUE"),
        ("--default-label fraud=maybe --min-age 1d", "'maybe' is not a label"),
        ("--default-label spam=no --min-age 1d", "a question of that name"),
        ("--min-age 60", "Give an age"),
        ("--rule spam>=0.5", "no question has that name"),
    ],
)
def test_an_invalid_argument_is_an_error_that_names_its_cause(config, arguments, expected_message):
    write_decisions(config, [build_fraud_decision(0.9)])
    result = run_accuracy(config, *arguments.split())
    assert result.returncode != 0
    assert expected_message in result.stderr

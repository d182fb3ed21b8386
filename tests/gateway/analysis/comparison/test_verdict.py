"""The verdict of `compare`, on generated answers."""

import random
from collections import Counter

import pytest

from probity.decision.request import Choice
from probity.gateway.analysis.comparison.tables import describe_short_groups
from probity.gateway.cli.compare_report import print_summary
from tests.support.comparisons import build_score, build_yes_no, compare_rows, generate_yes_no_rows

YES, NO = [0.2, 0.8], [0.8, 0.2]


def compare_pair(rows, *rules):
    (pair,) = compare_rows(rows, *rules).summary.comparisons
    return pair


def get_verdict(rows, *rules):
    return compare_pair(rows, *rules).verdict.substitutability


def generate_labelled_rows(loss_count, win_count):
    """Return 949 rows over 31 questions. The counts are the rows on which only one model is right."""
    outcomes = [(True, False)] * loss_count + [(False, True)] * win_count
    outcomes += [(True, True)] * (949 - len(outcomes))
    return [
        (build_yes_no(f"question {index % 31}"), index % 2, *(YES if is_right == index % 2 else NO for is_right in row))
        for index, row in enumerate(outcomes)
    ]


@pytest.mark.parametrize("row_count", [30, 200])
@pytest.mark.parametrize("rules", [(), ("urgency.score>=2.5",)])
def test_distant_scores_with_the_same_likeliest_level_need_calibration(row_count, rules):
    rows = [(build_score(), None, [0, 0, 0.4, 0.3, 0.3], [0.3, 0.3, 0.4, 0, 0])] * row_count
    assert get_verdict(rows, *rules) == "with_calibration"


def test_bias_that_changes_the_top_answer_needs_calibration():
    pair = compare_pair(generate_yes_no_rows(400, bias=2.5))
    assert pair.agreement.rate < 0.8
    assert pair.verdict.substitutability == "with_calibration"
    assert max(rule.calibrated.rate_gap for rule in pair.actions[0].rules) < 0.05


@pytest.mark.parametrize("bias", [0, 5])
@pytest.mark.parametrize("rules", [(), ("fraud>=0.5",)])
def test_calibration_does_not_excuse_acting_on_other_rows(bias, rules):
    assert get_verdict(generate_yes_no_rows(400, noise=6, bias=bias), *rules) == "no"


def test_constant_candidate_cannot_stand_in_on_a_small_file():
    assert get_verdict([(*row[:3], YES) for row in generate_yes_no_rows(60)]) == "no"


def test_verdict_rests_on_the_apps_rule():
    rows = [(build_yes_no(), None, *pair) for pair in [([0.01, 0.99], [0.1, 0.9]), ([0.95, 0.05], [0.4, 0.6])] * 100]
    assert get_verdict(rows, "fraud>=0.85") == "yes"
    assert get_verdict(rows, "fraud>=0.95") == "with_calibration"


def test_rare_action_that_triples_is_a_difference():
    values = [(0.99, 0.99)] * 10 + [(0.6, 0.9)] * 25 + [(0.1, 0.1)] * 965
    rows = [(build_yes_no(), None, *([1 - value, value] for value in pair)) for pair in values]
    assert get_verdict(rows, "fraud>=0.85") != "yes"


def test_rule_on_a_number_that_is_absent_gives_no_verdict():
    assert get_verdict(generate_yes_no_rows(200), "fraud.confidence>=0.5") == "unknown"


@pytest.mark.parametrize("row_count", [30, 60])
def test_noise_does_not_separate_equal_models(row_count):
    verdicts = Counter(get_verdict(generate_yes_no_rows(row_count, seed=seed)) for seed in range(40))
    assert verdicts["no"] + verdicts["with_calibration"] <= 2


@pytest.mark.parametrize("row_count", [30, 60])
def test_noise_does_not_misclassify_a_correctable_bias(row_count):
    verdicts = Counter(get_verdict(generate_yes_no_rows(row_count, seed=seed, bias=1.5)) for seed in range(40))
    assert verdicts["yes"] + verdicts["no"] <= 3


def test_short_group_is_named_with_the_rows_that_make_it_conclusive():
    rows = [(build_yes_no(), None, *pair) for pair in [(YES, NO), (NO, YES)] + [(YES, YES)] * 28]
    summary = compare_rows(rows).summary
    required_row_count = summary.comparisons[0].actions[0].required_row_count
    assert summary.comparisons[0].verdict.substitutability == "unknown"
    assert f"fraud has 30 and needs about {required_row_count}" in describe_short_groups(summary)
    assert get_verdict(rows * (required_row_count // 30 + 1)) == "yes"


def test_accuracy_is_tested_over_all_questions():
    verdict = compare_pair(generate_labelled_rows(59, 22)).verdict
    assert verdict.substitutability == "no"
    assert "93.8% of 949 labelled answers, against 97.7%" in verdict.message


def test_terminal_report_is_short_and_worst_first(capsys):
    rows = generate_labelled_rows(59, 22) + [(build_yes_no("inverted"), 1, YES, NO)] * 40
    print_summary(compare_rows(rows).summary)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 80
    assert next(line for line in lines if " wording " in line).startswith("inverted")
    assert sum("too few rows to be conclusive" in line for line in lines) == 1


@pytest.mark.parametrize(
    ("build_question", "expected"),
    [
        (lambda _: build_yes_no(), [("fraud", "wording")]),
        (lambda index: build_yes_no("fraud", f"{index % 2}?"), [("fraud", "wording"), ("fraud (2)", "wording")]),
        (lambda index: build_yes_no(f"doc_{index}"), [("doc_#", "name")]),
        (lambda index: build_yes_no("x" * (index + 1)), [("other yes/no questions", "type")]),
    ],
)
def test_groups_are_named_with_their_level(build_question, expected):
    pair = compare_pair(generate_yes_no_rows(120, build_question=build_question))
    assert [(result.group.question, result.group.level) for result in pair.questions] == expected


def test_rare_wordings_of_one_name_are_pooled_for_the_verdict():
    rows = generate_yes_no_rows(400, build_question=lambda index: build_yes_no("fraud", f"{index % 40}?"))
    assert get_verdict(rows) == "yes"


def test_options_that_change_on_every_row_are_compared():
    rng, rows = random.Random(0), []
    for index in range(200):
        question = Choice("tool", "Which?", {}, dict.fromkeys(f"tool {index}-{option}" for option in range(9)))
        weights = [rng.random() ** 4 for _ in range(9)]
        distributions = ([weight**power for weight in weights] for power in (1, 4))
        rows.append((question, None, *([value / sum(values) for value in values] for values in distributions)))
    assert get_verdict(rows) == "with_calibration"

"""`probity journal accuracy` on real models' recorded answers, against a calculation that shares none of its code."""

from collections import defaultdict
from statistics import fmean

import pytest

from probity.gateway.journal.entry import StoredOutcome
from tests.support.journals import write_journal_config
from tests.support.paired_upstream import read_paired_rows
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC
from tests.support.scored_journal import ScoredDecision, read_accuracy, write_decisions

pytestmark = REQUIRES_RECORDED_TRAFFIC


def find_top_index(row, model):
    probabilities = row.probabilities_by_model[model]
    return int(probabilities[1] >= 0.5) if row.type == "noul" else probabilities.index(max(probabilities))


def get_prediction(row, model):
    """Return the probability that thresholds apply to, and whether its option is the label."""
    index = 1 if row.type == "noul" else find_top_index(row, model)
    return row.probabilities_by_model[model][index], index == row.label


def build_decision(row):
    """The first model is served, and the others are shadows."""
    outcomes = []
    for model, probabilities in row.probabilities_by_model.items():
        answer = {
            "noul": ("y", None, probabilities[1]),
            "choice": ("c", None, find_top_index(row, model), probabilities),
            "score": ("s", None, sum(level * value for level, value in enumerate(probabilities)), probabilities),
        }[row.type]
        outcomes.append(StoredOutcome([answer], model, shadow=model if outcomes else None))
    criteria = {"noul": None, "choice": dict.fromkeys(row.options), "score": row.options}[row.type]
    return ScoredDecision(outcomes, row.label, questions={row.question: (row.type, row.question, criteria)})


@pytest.mark.parametrize("name", ["workflows", "public-tasks", "intents-60", "ministries-36"])
def test_accuracy_and_its_curves_equal_an_independent_calculation(tmp_path, name):
    rows, config, rows_by_result = read_paired_rows(name), write_journal_config(tmp_path), defaultdict(list)
    write_decisions(config, map(build_decision, rows))
    for row in rows:
        for model in row.probabilities_by_model:
            rows_by_result[row.question, model].append(row)
    results = {(result["question"], result["model"]): result for result in read_accuracy(config)["questions"]}
    assert results.keys() == rows_by_result.keys()
    for (question, model), members in rows_by_result.items():
        result, predictions = results[question, model], [get_prediction(row, model) for row in members]
        assert result["label_count"] == len(members)
        assert result["accuracy"] == sum(find_top_index(row, model) == row.label for row in members) / len(members)
        bins = [[item for item in predictions if min(int(item[0] * 10), 9) == index] for index in range(10)]
        expected_means = [fmean(column) for items in bins for column in zip(*items, strict=True)]
        means = [item[field] for item in result["reliability"] for field in ("stated", "true")]
        assert means == pytest.approx(expected_means, abs=1e-4)
        for point in result["error_by_coverage"]:
            errors = [not is_correct for value, is_correct in predictions if value >= point["threshold"]]
            assert point["coverage"] == len(errors) / len(members)
            assert point["error"] == sum(errors) / len(errors)

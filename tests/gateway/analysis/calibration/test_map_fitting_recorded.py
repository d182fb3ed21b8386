"""Cross-validates calibration on recorded answers of Jev and four other models. `pytest -s` prints the figures."""

from collections import defaultdict
from statistics import fmean

import pytest

from probity.decision.description import QuestionDescription
from probity.decision.request import Choice, Score, YesNo
from probity.gateway.analysis.actions import AnswerPair, measure_rules, select_rules, summarize_by_measure
from probity.gateway.analysis.calibration.map_fitting import fit_group
from tests.support.answer_pairs import build_answer
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC, read_rows

pytestmark = REQUIRES_RECORDED_TRAFFIC
MEASURES = ["yes", "score", "option", "margin", "top"]


def read_groups():
    """Return the pairs of each question and fallback."""
    questions, groups = {}, defaultdict(list)
    for row in read_rows("paired/workflows.jsonl"):
        if (name := row["question"]) not in questions:
            shape = (
                (row["type"], "?", row["options"]) if row["type"] in (Choice.kind, Score.kind) else (YesNo.kind, "?")
            )
            questions[name] = QuestionDescription(name, *shape)
        answers = {model: build_answer(questions[name], values) for model, values in row["models"].items()}
        reference = answers.pop("jev")
        for model, answer in answers.items():
            groups[name, model].append(AnswerPair(questions[name], reference, answer))
    return groups.values()


@pytest.fixture(scope="module")
def summaries():
    """The summary of each group, by measure and by whether it is calibrated."""
    summaries = defaultdict(list)
    for pairs in read_groups():
        for is_calibrated, rows in ((False, pairs), (True, fit_group(pairs).held_out_pairs)):
            for measure, summary in summarize_by_measure(measure_rules(select_rules([], rows), rows)).items():
                summaries[measure, is_calibrated].append(summary)
    return summaries


def compute_means(summaries, measure, attribute):
    before, after = (fmean(getattr(item, attribute) for item in summaries[measure, flag]) for flag in (False, True))
    print(f"\n{measure} {attribute}: {before:.1%} uncalibrated, {after:.1%} calibrated")
    return before, after


@pytest.mark.parametrize("measure", MEASURES)
def test_the_rate_gap_is_at_most_three_points(summaries, measure):
    assert compute_means(summaries, measure, "rate_gap")[1] <= 0.03


@pytest.mark.parametrize("measure", MEASURES)
def test_fewer_actions_differ(summaries, measure):
    before, after = compute_means(summaries, measure, "differing_share")
    assert after < before

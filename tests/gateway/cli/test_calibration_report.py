"""The verdicts and the terminal report of `probity calibrate`, on synthetic yes/no answers."""

import random

import pytest

from probity.decision.answers import YesNoAnswer
from probity.decision.description import QuestionDescription
from probity.gateway.analysis.alias_result import AliasResult
from probity.gateway.analysis.calibration.builder import build_calibration
from probity.gateway.analysis.calibration.samples import CalibrationSamples
from probity.gateway.analysis.rules import Rule
from probity.gateway.cli.calibration_report import print_report


def build_report(transforms, row_count=200, **options):
    """`transforms` maps each question's name to a function from the reference's P(yes) to the fallback's."""
    samples, rng = CalibrationSamples("reference", ["fallback"]), random.Random(0)
    questions = [QuestionDescription(name, "yes/no", f"{name}?") for name in transforms]
    for _ in range(row_count):
        probability = round(rng.random(), 3)
        answers = {
            "reference": [YesNoAnswer(probability) for _ in questions],
            "fallback": [YesNoAnswer(transform(probability)) for transform in transforms.values()],
        }
        results = {name: AliasResult(answers=items, models=[name] * len(items)) for name, items in answers.items()}
        samples.add_row(questions, [None] * len(questions), results)
    return build_calibration("m", samples, **options).report


@pytest.mark.parametrize(
    ("transform", "row_count", "expected_verdict"),
    [
        (lambda probability: probability, 200, "fallback already matches reference"),
        (lambda probability: probability**3, 200, "fallback matches reference with this calibration"),
        (round, 200, "fallback still differs from reference in 1 of 1 question groups, by over 5 points"),
        (round, 99, "fallback has too few rows"),
    ],
)
def test_report_starts_with_the_verdict(capsys, transform, row_count, expected_verdict):
    print_report(build_report({"fraud": transform}, row_count))
    assert capsys.readouterr().out.startswith(expected_verdict)


def test_threshold_that_the_mean_hides_is_named(capsys):
    print_report(build_report({"fraud": lambda probability: 1.0 if probability > 0.72 else probability**3}))
    verdict, note, *_ = capsys.readouterr().out.splitlines()
    assert verdict.startswith("fallback matches")
    assert note.endswith("for fraud at yes>=0.9.")


@pytest.mark.parametrize(("row_count", "has_warning"), [(100, True), (1000, False)])
def test_small_sample_gets_a_margin_of_error(capsys, row_count, has_warning):
    rng = random.Random(1)
    print_report(build_report({"fraud": lambda probability: probability * rng.random()}, row_count))
    assert ("On new traffic, a rate can be up to" in capsys.readouterr().out) == has_warning


def test_verdict_rests_only_on_the_rules_of_the_app():
    transforms = {"fraud": lambda probability: probability**3, "spam": round}
    report = build_report(transforms, rules=[Rule("yes", 0.85, question="fraud")])
    assert report.verdicts[0].verdict == "matches"


def test_report_of_many_questions_is_short_with_the_worst_first(capsys):
    transforms = {f"q{index}": lambda probability: probability**3 for index in range(60)}
    print_report(build_report(transforms | {"worst\x1b[2J": round}, 100))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 50
    assert next(line for line in lines if " wording " in line).startswith("worst\\u001b[2J")


def test_a_rare_rule_differs_if_its_rate_is_halved():
    report = build_report(
        {"fraud": lambda probability: min(probability, 0.9)}, 2000, rules=[Rule("yes", 0.97, question="fraud")]
    )
    assert report.groups[0].actions.rate_gap_after < 0.05
    assert report.verdicts[0].verdict == "differs"

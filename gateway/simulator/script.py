"""The simulator's script: rules with fixed answers, and simulated models with a known skill."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...decision.description import YES_NO, QuestionDescription
from ...decision.errors import format_json_path
from ...decision.request import Score, format_option
from ..config.yaml_document import YamlDocument

Probability = Annotated[float, Meta(ge=0, le=1)]
LogitOffset = Annotated[float, Meta(ge=-20, le=20)]

_SHARED_NOISE_FRACTION = 0.5
"""The fraction of noise variance that all models share, since errors of real models are correlated."""


class SimulatedModel(Struct, frozen=True, forbid_unknown_fields=True):
    """A model that observes each option with unit normal noise, plus `skill` for the correct option.

    It reports the exact posterior by default. `overconfidence` multiplies the logits, and then the biases are added.
    """

    skill: Annotated[float, Meta(ge=0, le=10)]
    overconfidence: Annotated[float, Meta(gt=0, le=10)] = 1
    bias: Mapping[str, LogitOffset] = {}
    """The logit offset of `yes`, `no`, a choice's option or a score's level, by name."""
    level_bias: Sequence[LogitOffset] = ()
    """The logit offset of each level of a score, by index. Levels beyond the last entry have none."""

    def compute_distribution(self, name: str, question: QuestionDescription, text: str) -> list[float]:
        options = list(map(format_option, question.options)) or YES_NO
        seed = f"{question.instructions} {text}"
        shared_random, model_random = random.Random(seed), random.Random(f"{name} {seed}")
        correct_index = shared_random.randrange(len(options))
        for index, option in enumerate(options):
            label = f"{question.name}={option}"
            if label in text and re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text):
                correct_index = index
        weights = math.sqrt(_SHARED_NOISE_FRACTION), math.sqrt(1 - _SHARED_NOISE_FRACTION)
        observations = [
            self.skill * (index == correct_index)
            + weights[0] * shared_random.gauss()
            + weights[1] * model_random.gauss()
            for index in range(len(options))
        ]
        logit_scale, max_observation = self.overconfidence * self.skill, max(observations)
        level_offsets = dict(enumerate(self.level_bias)) if question.type == Score.kind else {}
        odds = [
            math.exp(logit_scale * (value - max_observation) + self.bias.get(option, 0) + level_offsets.get(index, 0))
            for index, (option, value) in enumerate(zip(options, observations, strict=True))
        ]
        total_odds = sum(odds)
        return [value / total_odds for value in odds]


class AnswerRule(Struct, frozen=True, forbid_unknown_fields=True):
    question: str
    answer: Probability | Mapping[str, Probability]
    """The probability of yes, or of some options or levels. The remainder is divided equally among the others."""
    contains: str = ""
    model: str | None = None


class Script(Struct, frozen=True, forbid_unknown_fields=True):
    answers: Sequence[AnswerRule] = ()
    models: Mapping[str, SimulatedModel] = {}

    @classmethod
    def parse(cls, text: bytes) -> "Script":
        """Parse a YAML script. Raises ValueError if `text` is invalid."""
        document = YamlDocument(text, None)
        for path, problem in document.problems:
            raise ValueError(
                f"line {document.find_line_number(path) or 1}: {format_json_path(path) if path else 'it'} {problem}"
            )
        return msgspec.convert(document.value, cls, strict=False)

    def find_rule(self, model: str, question: QuestionDescription, text: str) -> AnswerRule | None:
        for rule in self.answers:
            if rule.question == question.name and rule.contains in text and rule.model in (None, model):
                return rule
        return None

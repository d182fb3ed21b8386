"""Retains the largest disagreements between the baseline and a candidate."""

import heapq

from ....adapters.plain_text import flatten_content
from ....decision.answers import Distribution, compute_total_variation, get_top_index
from ....decision.description import YES_NO, describe_questions
from ....decision.errors import truncate_text
from ....decision.request import Request, format_option
from ..results import Disagreement, OptionProbabilities

_MAX_DISAGREEMENT_COUNT = 10
_MAX_OPTION_COUNT = 6


class DisagreementHeap:
    """A bounded min-heap ordered by total variation distance. On a tie, the earlier line and question is retained."""

    def __init__(self) -> None:
        self._heap: list[tuple[tuple[float, int, int], Disagreement]] = []

    def add(
        self,
        line_number: int,
        request: Request,
        question_index: int,
        question_name: str,
        label: int | None,
        baseline: Distribution,
        candidate: Distribution,
    ) -> None:
        distance = compute_total_variation(baseline, candidate)
        priority = (distance, -line_number, -question_index)
        is_full = len(self._heap) == _MAX_DISAGREEMENT_COUNT
        if is_full and priority < self._heap[0][0]:
            return
        question = describe_questions(request)[question_index]
        options = [truncate_text(format_option(option), 60) for option in question.options] or YES_NO
        rows = list(zip(options, baseline.probabilities, candidate.probabilities, strict=True))
        top_indexes = heapq.nlargest(_MAX_OPTION_COUNT, range(len(rows)), key=lambda index: max(rows[index][1:]))
        text = "".join(part if isinstance(part, str) else f"[{part.kind}]" for part in flatten_content(request.content))
        disagreement = Disagreement(
            line_number=line_number,
            question=question_name,
            distance=distance,
            content=truncate_text(text, 200),
            baseline_answer=options[get_top_index(baseline)],
            candidate_answer=options[get_top_index(candidate)],
            label=None if label is None else options[label],
            probabilities=[OptionProbabilities(*rows[index]) for index in sorted(top_indexes)],
        )
        (heapq.heapreplace if is_full else heapq.heappush)(self._heap, (priority, disagreement))

    def list_largest_first(self) -> list[Disagreement]:
        return [disagreement for _, disagreement in sorted(self._heap, reverse=True)]

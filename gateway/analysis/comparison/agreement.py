"""Counts how often a candidate's top answer is the baseline's."""

from collections.abc import Iterable

from msgspec import structs

from ....decision.answers import Refusal, compute_total_variation, get_top_index
from ..observations import QuestionObservation
from ..results import Agreement, AgreementCounts


def compute_agreement(observations: Iterable[QuestionObservation], candidate_index: int) -> Agreement:
    counts, distance_sum = AgreementCounts(), 0.0
    for item in observations:
        baseline, candidate = item.get_distribution(0), item.get_distribution(candidate_index)
        is_baseline_refusal = isinstance(item.answers[0], Refusal)
        counts.baseline_refusal_count += is_baseline_refusal
        counts.candidate_refusal_count += isinstance(item.answers[candidate_index], Refusal)
        counts.only_baseline_answered_count += bool(baseline and not candidate)
        counts.only_candidate_answered_count += bool(candidate and is_baseline_refusal)
        if baseline and candidate:
            counts.compared_count += 1
            distance_sum += compute_total_variation(baseline, candidate)
            baseline_index, index = get_top_index(baseline), get_top_index(candidate)
            counts.agreed_count += baseline_index == index
            counts.only_baseline_correct_count += baseline_index == item.label != index
            counts.only_candidate_correct_count += index == item.label != baseline_index
    return Agreement(
        *structs.astuple(counts),
        rate=counts.agreed_count / counts.compared_count if counts.compared_count else None,
        mean_distance=distance_sum / counts.compared_count if counts.compared_count else None,
    )

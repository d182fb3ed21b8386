"""Estimates the accuracy and cost of escalating one alias's low-probability answers to another."""

from collections.abc import Sequence
from statistics import fmean

from ....decision.answers import get_top_index, get_top_probability
from ....decision.rounding import FLOAT_NOISE
from ..observations import RowObservation
from ..results import EscalationEstimate


def estimate_escalation(
    rows: Sequence[RowObservation], aliases: Sequence[str], from_index: int, to_index: int, threshold: float
) -> EscalationEstimate | None:
    """Return None if the first alias answered no labelled row.

    The cost is an upper bound: it counts an escalated row in full, although the gateway resends only the questions
    whose top probability is below `threshold`.
    """
    is_correct_before, is_correct_after, costs, escalated_count = [], [], [], 0
    for row in rows:
        answers = [
            (question, answer) for question in row.questions if (answer := question.get_distribution(from_index))
        ]
        is_row_escalated = False
        for question, answer in answers:
            is_escalated = get_top_probability(answer) < threshold - FLOAT_NOISE
            is_row_escalated |= is_escalated
            if question.label is not None:
                final_answer = (question.get_distribution(to_index) or answer) if is_escalated else answer
                is_correct_before.append(get_top_index(answer) == question.label)
                is_correct_after.append(get_top_index(final_answer) == question.label)
        if answers:
            escalated_count += is_row_escalated
            costs.append((row.costs[from_index], row.costs[to_index] if is_row_escalated else 0))
    if not is_correct_before:
        return None
    known_costs = [(first, second) for first, second in costs if first is not None and second is not None]
    has_all_costs = len(known_costs) == len(costs)
    return EscalationEstimate(
        from_alias=aliases[from_index],
        to_alias=aliases[to_index],
        threshold=threshold,
        escalated_share=escalated_count / len(costs),
        accuracy_before=fmean(is_correct_before),
        accuracy_after=fmean(is_correct_after),
        usd_per_1000_rows_before=1000 * fmean(first for first, _ in known_costs) if has_all_costs else None,
        usd_per_1000_rows_after=1000 * fmean(map(sum, known_costs)) if has_all_costs else None,
    )

"""Pairs the baseline's answers with a candidate's in each question group, before and after calibration."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from msgspec import Struct, structs

from ....decision.answers import Distribution, Refusal
from ....decision.groups import MIN_FIT_ROW_COUNT, GroupKeys, group_rows
from ..actions import AnswerPair
from ..calibration.map_fitting import fit_group
from ..observations import ObservedGroup, pack_answer
from ..results import GroupIdentity
from .evidence import MIN_ROW_COUNT

_KeyedPair = tuple[GroupKeys, AnswerPair]


class PairedSample(Struct, frozen=True):
    group: ObservedGroup
    pairs: Sequence[AnswerPair]
    calibrated_pairs: Sequence[AnswerPair] | None
    """`pairs`, with each candidate's answer calibrated by a map fitted on other rows. None if too few can be."""
    unpaired_count: int
    """The rows on which the baseline refused and the candidate answered."""


def build_paired_samples(groups: Sequence[ObservedGroup], candidate_index: int) -> list[PairedSample]:
    """Return a sample for each group in which the candidate has an answer to compare."""
    pair_lists = [list(_iter_keyed_pairs(group, candidate_index)) for group in groups]
    calibrated_pairs = {
        id(pair): structs.replace(pair, candidate=answer)
        for pairs in _iter_fitted_groups(pair_lists)
        for pair, answer in zip(pairs, _calibrate_pairs(pairs), strict=True)
    }
    samples = []
    for group, keyed_pairs in zip(groups, pair_lists, strict=True):
        pairs, unpaired_count = [pair for _, pair in keyed_pairs], _count_unpaired_rows(group, candidate_index)
        is_calibrated = 2 * sum(id(pair) in calibrated_pairs for pair in pairs) > len(pairs)
        calibrated = [calibrated_pairs.get(id(pair), pair) for pair in pairs] if is_calibrated else None
        if pairs or unpaired_count:
            samples.append(PairedSample(group, pairs, calibrated, unpaired_count))
    return samples


def merge_samples(samples: Sequence[PairedSample]) -> PairedSample:
    """Pool `samples`, which are different wordings of one name, into a sample at the level `name`."""
    name, observations = samples[0].group.base_name, [item for part in samples for item in part.group.observations]
    group = ObservedGroup(GroupIdentity(f"{name} (pooled)", "name", samples[0].group.identity.type), name, observations)
    calibrated_pairs = [pair for sample in samples for pair in sample.calibrated_pairs or sample.pairs]
    return PairedSample(
        group,
        [pair for sample in samples for pair in sample.pairs],
        calibrated_pairs if any(sample.calibrated_pairs for sample in samples) else None,
        sum(sample.unpaired_count for sample in samples),
    )


def _iter_keyed_pairs(group: ObservedGroup, candidate_index: int) -> Iterator[_KeyedPair]:
    for item in group.observations:
        if (baseline := item.get_distribution(0)) and (candidate := item.get_distribution(candidate_index)):
            yield item.keys, AnswerPair(item.question, baseline, candidate, item.label)


def _count_unpaired_rows(group: ObservedGroup, candidate_index: int) -> int:
    refused = (item for item in group.observations if isinstance(item.answers[0], Refusal))
    return sum(item.get_distribution(candidate_index) is not None for item in refused)


def _iter_fitted_groups(pair_lists: Sequence[Sequence[_KeyedPair]]) -> Iterator[list[AnswerPair]]:
    """Yield the pairs of each map. `pair_lists` has those of each reported group.

    A group with enough rows for a verdict gets its own map, as it would from `calibrate` on a larger file. The others
    are pooled as `calibrate` pools them.
    """
    yield from ([pair for _, pair in pairs] for pairs in pair_lists if len(pairs) >= MIN_ROW_COUNT)
    remaining = (pair for pairs in pair_lists if len(pairs) < MIN_ROW_COUNT for pair in pairs)
    for pairs in group_rows(remaining, itemgetter(0), MIN_FIT_ROW_COUNT).values():
        if len(pairs) >= MIN_FIT_ROW_COUNT:
            yield [pair for _, pair in pairs]


def _calibrate_pairs(pairs: Sequence[AnswerPair]) -> Iterator[Distribution]:
    """Yield each held-out answer. A large group is fitted on a sample, so its other rows use the final map."""
    fit = fit_group(pairs, use_labels=False)
    held_out_pairs = dict(zip(map(id, fit.uncalibrated_pairs), fit.held_out_pairs, strict=True))
    for pair in pairs:
        if held_out := held_out_pairs.get(id(pair)):
            yield held_out.candidate
        else:
            yield pack_answer(fit.transform.apply(pair.candidate, pair.question.options, fit.confidence_formula))

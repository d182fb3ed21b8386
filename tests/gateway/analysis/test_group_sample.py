"""`GroupSampler` groups a stream in bounded memory."""

import random
from statistics import fmean

import pytest

from probity.decision.description import QuestionDescription
from probity.decision.groups import get_group_keys
from probity.gateway.analysis.group_sample import GroupSampler


def build_keys(name, instructions):
    return get_group_keys(QuestionDescription(name, "yes/no", instructions))


def list_group_sizes(sampler):
    return [(group.key.level, group.row_count, len(group.values)) for group in sampler.list_groups()]


@pytest.mark.parametrize(("build_name", "level"), [("doc_{}".format, "name"), (chr, "type")])
def test_sample_is_bounded_and_uniform_when_wording_never_repeats(build_name, level):
    sampler, max_retained_count = GroupSampler(500), 0
    for index in range(5000):
        sampler.add(index, build_keys(build_name(0x4E00 + index), f"{index}?"), index)
        if index % 50 == 0:
            max_retained_count = max(max_retained_count, len(list(sampler.iter_values())))
    assert max_retained_count <= 1000
    assert list_group_sizes(sampler) == [(level, 5000, 500)]
    assert fmean(sampler.iter_values()) == pytest.approx(2500, abs=50)


def test_many_fixed_questions_stay_apart_although_their_pool_would_be_downsampled():
    sampler, all_keys = GroupSampler(500), [build_keys(f"q{index}", f"{index}?") for index in range(100)]
    for row_number in range(100):
        for keys in all_keys:
            sampler.add(row_number, keys, row_number)
    assert list_group_sizes(sampler) == [("wording", 100, 100)] * 100


def test_sample_is_independent_of_arrival_order():
    def sample_rows(row_numbers):
        sampler = GroupSampler(200)
        for row_number in row_numbers:
            sampler.add(row_number, keys, row_number)
        return sampler.list_groups()

    keys = build_keys("fraud", "Fraud?")
    assert sample_rows(random.sample(range(2000), 2000)) == sample_rows(range(2000))

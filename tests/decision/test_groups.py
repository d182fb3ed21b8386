from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from probity.decision.description import QuestionDescription, omit_wording
from probity.decision.groups import GroupCounter, GroupKey, assign_groups, find_group, get_group_keys, group_rows

FRAUD = QuestionDescription("fraud", "yes/no", "Is it fraud?", (), (None, None))
TEAM = QuestionDescription("team", "choice", "Which team?", ["billing", "legal"], ["Invoices", None])
URGENCY = QuestionDescription("urgency", "score", "How urgent?", ["It can wait", "Today", "Now"])


def build_keys(name, instructions):
    return get_group_keys(QuestionDescription(name, "yes/no", instructions))


@pytest.mark.parametrize(
    ("question", "changes"),
    [
        (FRAUD, {"name": "other"}),
        (FRAUD, {"instructions": " Is it\n  fraud?\n"}),
        (FRAUD, {"criteria": ()}),
        (TEAM, {"options": ["legal", "billing"], "criteria": ["", "Invoices"]}),
    ],
)
def test_the_wording_key_ignores_the_name_whitespace_and_option_order(question, changes):
    assert get_group_keys(structs.replace(question, **changes))[0] == get_group_keys(question)[0]


@pytest.mark.parametrize(
    ("question", "changes"),
    [
        (FRAUD, {"instructions": "Is it spam?"}),
        (FRAUD, {"criteria": ("A stolen card", None)}),
        (TEAM, {"criteria": [None, "Invoices"]}),
        (TEAM, {"options": ["billing", "sales"]}),
        (URGENCY, {"options": ["Now", "Today", "It can wait"]}),
    ],
)
def test_other_wording_changes_only_the_wording_key(question, changes):
    keys, changed_keys = get_group_keys(question), get_group_keys(structs.replace(question, **changes))
    assert changed_keys[0] != keys[0]
    assert changed_keys[1:] == keys[1:]


def test_a_level_count_is_part_of_every_key():
    two_levels = structs.replace(URGENCY, options=["Later", "Now"])
    assert set(get_group_keys(two_levels)).isdisjoint(get_group_keys(URGENCY))


def test_the_name_key_ignores_runs_of_digits():
    assert build_keys("doc_7", "a")[1] == build_keys("doc_12", "b")[1] == GroupKey("name", "yes/no", 0, "doc_#")


@pytest.mark.parametrize("question", [FRAUD, TEAM, URGENCY])
def test_a_question_without_its_wording_has_the_same_keys(question):
    assert get_group_keys(omit_wording(question)) == get_group_keys(question)


def test_stored_digests_do_not_change():
    assert [get_group_keys(question)[0].value for question in (FRAUD, TEAM, URGENCY)] == [
        "aac0759ef8ad96c3",
        "68ac480b3ac20ab5",
        "a1efa5282c43d08b",
    ]


def test_a_level_counts_only_the_rows_that_no_earlier_level_took():
    fixed = build_keys("spam", "fixed")
    row_counts = {fixed: 10}
    row_counts |= {build_keys("spam", f"rare {index}"): 1 for index in range(9)}
    row_counts |= {build_keys(f"doc_{index}", f"text {index}"): 1 for index in range(10)}
    assert assign_groups(row_counts, 10) == {
        fixed[0]: 10,
        GroupKey("name", "yes/no", 0, "doc_#"): 10,
        GroupKey("type", "yes/no"): 9,
    }


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b1", "b2"]), st.sampled_from("uvwxyz"))), st.integers(1, 6))
def test_groups_partition_the_rows(questions, min_row_count):
    all_keys = [build_keys(*question) for question in questions]
    groups = assign_groups(Counter(all_keys), min_row_count)
    rows_by_group = group_rows(all_keys, lambda keys: keys, min_row_count)
    assert {key: len(rows) for key, rows in rows_by_group.items()} == groups
    assert all(count >= min_row_count for key, count in groups.items() if key.level != "type")


def test_a_counter_keeps_a_fixed_question_apart_among_names_that_never_repeat():
    counter, fixed = GroupCounter(capacity=100), build_keys("fraud", "fixed")
    for index in range(5000):
        counter.add(build_keys(chr(0x4E00 + index), f"text {index}"))
        if index % 20 == 0:
            counter.add(fixed)
        assert len(counter._row_counts) <= 100
    groups = counter.assign_groups(100)
    assert groups == {fixed[0]: 250, GroupKey("type", "yes/no"): 5000}
    assert find_group(fixed, groups) == fixed[0]

"""Counting the pairs of `calibration: auto`, and which requests still need samples."""

import msgspec

from probity.gateway.journal.entry import SAMPLE_PREFIX, StoredOutcome
from tests.support import wire_formats
from tests.support.journals import make_rows
from tests.support.sampled_journal import FALLBACK, REFERENCE, SampledJournal, build_outcome, build_rows


def build_unique_question(index):
    return {f"doc_{index}": ("noul", f"Is document {index} relevant?", None)}


def test_pairs_follow_the_group_rule(journal):
    journal.add_pairs(99)
    assert journal.list_pair_counts() == [("type", None, 99)]
    journal.add_pairs(21)
    journal.add_pairs(110, build_unique_question)
    assert journal.list_pair_counts() == [("wording", "fraud", 120), ("name", "doc_#", 110)]


def test_a_group_needs_pairs_until_it_has_500(journal):
    journal.add_pairs(499)
    assert journal.needs_pairs()
    journal.add_pairs(1)
    assert not journal.needs_pairs()
    assert journal.needs_pairs(build_unique_question(0))


def test_fixed_questions_are_sampled_after_their_type_has_500_pairs(journal):
    journal.add_pairs(50, questions := wire_formats.build_yes_no_questions(10))
    assert journal.needs_pairs(questions)


def test_state_is_bounded_when_names_wording_and_versions_never_repeat(journal):
    def build_questions(index):
        names = ["".join(chr(97 + int(digit)) for digit in f"{index}{suffix}") for suffix in range(10)]
        return {name: ("noul", name, None) for name in names}

    journal.add_pairs(400, build_questions)
    assert journal.list_pair_counts() == [("type", None, 4000)]
    assert not journal.needs_pairs(build_questions(10**6))
    journal.add_pairs(100, models=[f"v{index}" for index in range(100)])
    assert len(msgspec.json.encode(journal.update_state().progress)) < 200_000


def test_a_new_version_restarts_sampling_before_it_is_current(journal):
    journal.add_pairs(500)
    journal.add_pairs(1, reference_model="r2")
    assert journal.needs_pairs()
    assert journal.list_pair_counts() == [("wording", "fraud", 500)]
    journal.add_pairs(9, reference_model="r2")
    assert journal.list_pair_counts() == [("type", None, 10)]


def test_two_workers_count_each_pair_once(journal):
    other_worker = SampledJournal(journal.database)
    journal.add_pairs(30)
    other_worker.update_state()
    journal.add_pairs(30)
    assert journal.list_pair_counts() == other_worker.list_pair_counts() == [("type", None, 60)]


def test_a_sample_with_an_old_timestamp_is_counted(journal):
    journal.add_pairs(5)
    journal.update_state()
    journal.add_pairs(5, age=600)
    assert journal.list_pair_counts() == [("type", None, 10)]


def test_samples_of_one_request_pair_once_when_they_arrive_apart(journal):
    live = build_outcome("first/model", "f1", [0.1])
    samples = [build_outcome(target, "v1", [0.2], shadow=SAMPLE_PREFIX + target) for target in (FALLBACK, REFERENCE)]
    for row in build_rows([live, *samples]):
        journal.database.write([row])
        journal.update_state()
    assert journal.list_pair_counts("first/model") == journal.list_pair_counts(FALLBACK) == [("type", None, 1)]


def test_an_escalated_request_pairs_the_live_targets_own_answer(journal):
    escalated = build_outcome(REFERENCE, "large", [0.9], models=["large"], escalated=[0])
    own = build_outcome(REFERENCE, "r1", [0.5])
    sample = build_outcome(FALLBACK, "v1", [0.2], shadow=SAMPLE_PREFIX + FALLBACK, paired=own)
    journal.database.write(build_rows([escalated, sample]))
    assert journal.update_state().progress.get_target(FALLBACK).current.reference_model == "r1"


def test_failures_are_counted_until_a_sample_succeeds(journal):
    for code in ("upstream_misconfigured", "upstream_misconfigured", "cancelled"):
        failure = StoredOutcome(error={"code": code}, shadow=SAMPLE_PREFIX + FALLBACK)
        journal.database.write(build_rows([build_outcome(REFERENCE, "r1", [0.5]), failure]))
    target = journal.update_state().progress.get_target(FALLBACK)
    assert (target.failure_count, target.last_error) == (2, "upstream_misconfigured")
    journal.add_pairs(1)
    assert journal.update_state().progress.get_target(FALLBACK).failure_count == 0


def test_only_samples_are_indexed(journal):
    journal.database.write(list(make_rows("app", range(50))))
    shadow = build_outcome(FALLBACK, "v1", [0.2], shadow="other")
    journal.database.write(build_rows([build_outcome(REFERENCE, "r1", [0.5]), shadow]))
    journal.add_pairs(3)
    assert len(journal.database.samples.read_page_after("m", 0).sequences) == 3

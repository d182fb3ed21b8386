"""When `calibration: auto` fits, and on which pairs. The answers are simulated."""

import time

import pytest

from probity.decision.answers import YesNoAnswer
from probity.decision.confidence import compute_normalized_confidence
from probity.gateway.analysis.calibration import recent_pairs
from probity.gateway.routing.calibration_state import CalibrationProgress
from tests.support import wire_formats
from tests.support.journals import prune_fully
from tests.support.sampled_journal import FALLBACK, REFERENCE, SampledJournal

OVER_AN_HOUR = 3700


def calibrate_probability(journal, probability):
    (group_map,) = journal.index.calibration.maps
    return group_map.transform.apply(YesNoAnswer(probability), (), compute_normalized_confidence).probability


def expire_entries(journal, monkeypatch):
    """Prune twice, since the first step of the clock starts a grace period."""
    now = time.time()
    with monkeypatch.context() as patch:
        for days in (31, 33):
            patch.setattr(time, "time", lambda days=days: now + days * 86400)
            prune_fully(journal.database)


def test_fits_at_100_and_500_pairs_and_then_hourly(journal):
    def add_and_fit(count, seconds_ahead=0):
        journal.add_pairs(count)
        return journal.fit_if_due(seconds_ahead)

    assert [add_and_fit(count) for count in (99, 1, 399, 1, 50)] == [False, True, False, True, False]
    assert add_and_fit(1, OVER_AN_HOUR)
    assert journal.list_maps() == [("wording", "v1", 551)]
    assert not journal.fit_if_due(2 * OVER_AN_HOUR)


def test_old_map_serves_until_the_new_version_has_100_pairs(journal):
    journal.add_pairs(500)
    journal.fit_if_due()
    journal.add_pairs(99, models=["v2"], exponent=0.3)
    journal.fit_if_due(OVER_AN_HOUR)
    assert journal.list_maps() == [("wording", "v1", 500)]
    journal.add_pairs(1, models=["v2"], exponent=0.3)
    journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v2", 100)]
    assert calibrate_probability(journal, 0.5**0.3) == pytest.approx(0.5, abs=0.03)


def test_a_rollback_is_fitted_from_the_retained_pairs(journal):
    for count, model in ((200, "v1"), (100, "v2"), (10, "v1")):
        journal.add_pairs(count, models=[model])
        journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v1", 210)]


def test_alternating_versions_are_not_mixed_and_their_sampling_ends(journal):
    journal.add_pairs(1000, models=["v1", "v2"])
    journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v1", 500)]
    assert not journal.needs_pairs()


def test_maps_outlive_their_pairs_and_are_not_replaced_by_a_smaller_fit(journal, monkeypatch):
    journal.add_pairs(500)
    journal.fit_if_due()
    expire_entries(journal, monkeypatch)
    assert journal.database.samples.read_page_after("m", 0).sequences == []
    journal.add_pairs(150)
    assert journal.fit_if_due(OVER_AN_HOUR)
    assert journal.list_maps() == [("wording", "v1", 500)]


def test_counted_pairs_that_expired_are_collected_again(journal, monkeypatch):
    journal.add_pairs(90)
    journal.update_state()
    expire_entries(journal, monkeypatch)
    journal.add_pairs(10)
    assert [journal.fit_if_due(), journal.fit_if_due()] == [True, False]
    journal.add_pairs(100)
    journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v1", 110)]


def test_a_frequent_group_uses_its_newest_pairs_and_does_not_displace_a_rare_one(journal, monkeypatch):
    monkeypatch.setattr(recent_pairs, "RECENT_PAIR_COUNT", 500)
    rare_question = {"rare": ("noul", "Is it rare?", None)}
    journal.add_pairs(60, rare_question)
    journal.add_pairs(800)
    journal.fit_if_due()
    journal.add_pairs(40, rare_question)
    journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v1", 100), ("wording", "v1", 500)]
    assert len(journal.database.samples.read_page_before("m", 361).sequences) == 60


def test_a_pooled_map_is_dropped_when_all_its_questions_have_their_own(journal):
    journal.add_pairs(50, questions := wire_formats.build_yes_no_questions(2))
    journal.fit_if_due()
    assert journal.list_maps() == [("name", "v1", 100)]
    journal.add_pairs(50, questions)
    journal.fit_if_due()
    assert journal.list_maps() == [("wording", "v1", 100)] * 2


def test_a_pooled_map_survives_the_loss_of_its_counts(journal, monkeypatch):
    journal.add_pairs(150, lambda index: {"": ("noul", f"Is {index} mentioned?", None)})
    journal.fit_if_due()
    expire_entries(journal, monkeypatch)
    journal.database.calibrations.update(journal.key, lambda _progress, _now: CalibrationProgress())
    journal.add_pairs(100)
    journal.fit_if_due()
    assert journal.list_maps() == [("type", "v1", 150), ("wording", "v1", 100)]


def test_another_reference_gets_its_own_maps_from_the_same_samples(journal):
    journal.add_pairs(100)
    journal.fit_if_due()
    reversed_journal = SampledJournal(journal.database, reference=FALLBACK)
    assert list(reversed_journal.update_state().calibration.maps) == []
    reversed_journal.fit_if_due()
    assert [group_map.target for group_map in reversed_journal.index.calibration.maps] == [REFERENCE]
    assert calibrate_probability(reversed_journal, 0.5) == pytest.approx(0.5**3, abs=0.03)

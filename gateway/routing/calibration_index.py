"""Finds the calibration map of each question, at each target of one alias."""

from collections.abc import Sequence

from msgspec import Struct

from ...decision.calibration.format import Calibration, GroupMap
from ...decision.description import describe_question, is_calibratable
from ...decision.groups import GroupKey, get_group_keys
from ...decision.request import Question, Request
from .calibration_state import CalibrationState
from .pair_demand import PairDemand, list_pooled_keys


class CalibrationPlan(Struct, frozen=True, gc=False):
    """The maps of one target for the questions of one request."""

    maps: Sequence[tuple[int, GroupMap]]
    """Each map, with the index of its question."""
    unmapped_indexes: Sequence[int]
    """The questions that could be calibrated, but have no map."""


class _TargetMaps:
    """The maps of one target. Compared by identity, so an instance identifies a version of them in a cache key."""

    def __init__(self, calibration: Calibration, target: str) -> None:
        self._calibration = calibration
        self._maps = {group_map.group: group_map for group_map in calibration.maps if group_map.target == target}
        self._types_with_wording_maps = {key.type for key in self._maps if key.level == "wording"}

    def build_plan(self, questions: Sequence[Question]) -> CalibrationPlan:
        maps, unmapped_indexes = [], []
        for index, question in enumerate(questions):
            if is_calibratable(question):
                for key in self._list_lookup_keys(question):
                    if group_map := self._maps.get(key):
                        maps.append((index, group_map))
                        break
                else:
                    unmapped_indexes.append(index)
        return CalibrationPlan(maps, unmapped_indexes)

    def _list_lookup_keys(self, question: Question) -> Sequence[GroupKey]:
        if question.kind in self._types_with_wording_maps:
            description = describe_question(question)
            return self._calibration.list_lookup_keys(description, get_group_keys(description))
        # The wording is not hashed, since no map could match its digest.
        return list_pooled_keys(question)


class CalibrationIndex:
    """The current maps of one alias. Every model name that matches a pattern alias shares its index."""

    def __init__(self, calibration: Calibration) -> None:
        self.state: CalibrationState | None = None
        """With `calibration: auto`, what was last read from the journal. Another thread replaces it."""
        self.pair_demand: PairDemand | None = None
        """None while the journal cannot be read, since samples could not be counted."""
        self.replace_maps(calibration)

    def replace_state(self, state: CalibrationState) -> None:
        if state.calibration is not self.calibration:
            self.replace_maps(state.calibration)
        self.state, self.pair_demand = state, PairDemand(state.progress, state.calibration.reference_target)

    def replace_maps(self, calibration: Calibration) -> None:
        """Use `calibration` for all later lookups, including those of requests whose questions have a cached plan."""
        maps_by_target = {target: _TargetMaps(calibration, target) for target in {m.target for m in calibration.maps}}
        self.calibration, self._maps_by_target = calibration, maps_by_target

    def get_plan(self, request: Request, target: str) -> CalibrationPlan:
        """Return the maps of `target`, a route's label, that apply to the questions of `request`."""
        maps = self._maps_by_target.get(target, _NO_MAPS)
        return request.derived_cache.get_or_compute(_TargetMaps.build_plan, maps, request.questions, variant=maps)


_NO_MAPS = _TargetMaps(Calibration(reference_target="", maps=()), "")

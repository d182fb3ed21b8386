"""Fits the curves of a choice's options or a score's levels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby
from operator import itemgetter, mul, truediv
from statistics import fmean

from ....decision.calibration.curve import Curve
from ....decision.calibration.transform import OptionCurves
from ....decision.request import Choice
from ....decision.verifier import LEVEL_KEYS
from ..actions import AnswerPair, count_actions
from ..rules import Rule, list_option_names
from .gap_significance import compute_chi_square
from .quantile_mapping import fit_quantile_curve

_MIN_NAMED_ROW_COUNT = 50
_MIN_ROW_COUNT_PER_OPTION = 12
"""With this many rows for each option of a question, every option gets a curve of its own."""
_MIN_SHARED_VALUE_COUNT = 200
_BIAS_RULES = [Rule("option", threshold) for threshold in (0.02, 0.05, 0.2, 0.5, 0.8)]
_MIN_BIAS_CHI_SQUARE = 9
_MAX_REFINED_OPTION_COUNT = 16
"""Bounds the work: refining triples the time of a fit."""

_Columns = Mapping[str, list[float]]
"""For each option's name, one value for each row that has the option."""


def fit_option_curves(pairs: Sequence[AnswerPair]) -> OptionCurves:
    """Give an option its own curve if there are enough rows, or if the shared curve leaves it significantly biased."""
    table = _OptionTable(pairs)
    shared = table.fit_pooled_curve(list(table.references))
    row_counts = {name: len(column) for name, column in table.references.items()}
    names = [name for name, row_count in row_counts.items() if row_count >= _MIN_NAMED_ROW_COUNT]
    option_count = fmean(len(pair.question.options) for pair in pairs)
    min_row_count = _MIN_ROW_COUNT_PER_OPTION * option_count
    if any(row_counts[name] < min_row_count for name in names):
        biased_names = table.find_biased_names(OptionCurves(shared=shared), names)
        names = [name for name in names if row_counts[name] >= min_row_count or name in biased_names]
    if not names:
        return OptionCurves(shared=shared)
    by_name = {name: table.fit_pooled_curve([name]) for name in names}
    other_names = [name for name in row_counts if name not in by_name]
    if sum(row_counts[name] for name in other_names) >= _MIN_SHARED_VALUE_COUNT:
        shared = table.fit_pooled_curve(other_names)
    curves = OptionCurves(shared=shared, by_name=by_name)
    return table.refine_curves(curves) if option_count <= _MAX_REFINED_OPTION_COUNT else curves


class _OptionTable:
    """The probabilities of a group's rows, by option name. Rows may have different options, in any order."""

    def __init__(self, pairs: Sequence[AnswerPair]) -> None:
        self._row_names: list[Sequence[str]] = []
        for previous, pair in zip([None, *pairs], pairs, strict=False):
            question = pair.question
            if previous and previous.question.options == question.options:
                self._row_names.append(self._row_names[-1])
            else:
                is_choice = question.type == Choice.kind
                self._row_names.append(
                    list_option_names(question) if is_choice else LEVEL_KEYS[: len(question.options)]
                )
        self._rows = [pair.candidate.probabilities for pair in pairs]
        self.references = self._collect_columns(pair.reference.probabilities for pair in pairs)
        self.candidates = self._collect_columns(self._rows)

    def fit_pooled_curve(self, names: Sequence[str]) -> Curve:
        return fit_quantile_curve(
            chain.from_iterable(self.candidates[name] for name in names),
            chain.from_iterable(self.references[name] for name in names),
        )

    def find_biased_names(self, curves: OptionCurves, names: Iterable[str]) -> set[str]:
        mapped = self._collect_columns(map(curves.apply, self._rows, self._row_names))
        return {
            name
            for name in names
            for rule in _BIAS_RULES
            if compute_chi_square(count_actions(rule, (self.references[name], mapped[name]))) > _MIN_BIAS_CHI_SQUARE
        }

    def refine_curves(self, curves: OptionCurves) -> OptionCurves:
        """Refit each named curve to the weights that would match the reference after normalization."""
        row_totals = map(sum, map(curves.compute_weights, self._rows, self._row_names))
        totals = self._collect_columns(
            [total or 1] * len(row) for total, row in zip(row_totals, self._rows, strict=True)
        )
        by_name = {}
        for name, curve in curves.by_name.items():
            normalized = list(map(truediv, curve.interpolate_all(self.candidates[name]), totals[name]))
            corrected = fit_quantile_curve(normalized, self.references[name]).interpolate_all(normalized)
            by_name[name] = fit_quantile_curve(self.candidates[name], map(mul, corrected, totals[name]))
        return OptionCurves(shared=curves.shared, by_name=by_name)

    def _collect_columns(self, rows: Iterable[Sequence[float]]) -> _Columns:
        columns: defaultdict[str, list[float]] = defaultdict(list)
        for names, run in groupby(zip(self._row_names, rows, strict=True), itemgetter(0)):
            for name, values in zip(names, zip(*map(itemgetter(1), run), strict=True), strict=True):
                columns[name] += values
        return columns

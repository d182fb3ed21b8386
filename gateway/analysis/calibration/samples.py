"""Pairs each target's answers with the reference's, by question group, from a dataset's results or the journal."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from msgspec import Struct, structs

from ....decision.answers import Distribution
from ....decision.description import QuestionDescription, is_calibratable, omit_wording
from ....decision.errors import ProbityError, truncate_text
from ....decision.groups import MIN_FIT_ROW_COUNT, GroupKey, GroupKeys, find_group, get_group_keys
from ....decision.request import Choice, Score
from ...journal.entry import JournalEntry, StoredOutcome, decode_uncalibrated_answers, list_answer_models
from ..actions import AnswerPair
from ..alias_result import AliasResult
from ..group_names import format_group_name
from ..group_sample import GroupSampler, SampledGroup
from ..label_bias import select_unbiased_labels
from ..observations import pack_answer
from .report import UnfittedGroup

_MAX_NAME_LENGTH = 40


class EscalatedEntryError(ProbityError):
    """The journal lacks a target's own answers, because escalation replaced them."""


class _Question(NamedTuple):
    description: QuestionDescription
    """Without its instructions and criteria, which may be as large as the content."""
    keys: GroupKeys
    display_name: str


class SampledPair(Struct, frozen=True, gc=False):
    pair: AnswerPair
    display_name: str
    reference_model: str
    model: str
    is_label_representative: bool = True
    """True for a random audit, and for a dataset's label. Any other may depend on the answer or the outcome."""


class CalibrationSamples:
    """The input of `build_calibration`. `targets` are the labels of the targets to calibrate to `reference_target`."""

    def __init__(self, reference_target: str, targets: Sequence[str]) -> None:
        self.reference_target, self.targets = reference_target, targets
        self.row_count = 0
        self.error_counts = Counter[tuple[str, str]]()
        """By target and error code."""
        self._pairs = {target: GroupSampler[SampledPair]() for target in targets}
        self._unpaired = {target: GroupSampler[_Question]() for target in targets}
        self._question_cache: tuple[Sequence[QuestionDescription], list[_Question]] = (), []

    def add_row(
        self,
        questions: Sequence[QuestionDescription],
        labels: Sequence[int | None],
        results: Mapping[str, AliasResult],
        row_number: int | None = None,
        unaudited_indexes: Container[int] = (),
    ) -> None:
        """Add one request's `results`, by target. They include the reference's. `row_number` orders the rows.

        The labels at `unaudited_indexes` are used only in a group that is almost completely labelled.
        """
        self.row_count += 1
        row_number = self.row_count if row_number is None else row_number
        if questions is not self._question_cache[0]:
            self._question_cache = questions, list(starmap(_build_question, enumerate(questions)))
        reference = results[self.reference_target]
        for target, result in results.items():
            if result.error:
                self.error_counts[target, result.error] += 1
            if target == self.reference_target:
                continue
            for index, question in enumerate(self._question_cache[1]):
                if pair := _build_pair(question, index, labels[index], reference, result):
                    if index in unaudited_indexes:
                        pair = structs.replace(pair, is_label_representative=False)
                    self._pairs[target].add(row_number, question.keys, pair)
                else:
                    self._unpaired[target].add(row_number, question.keys, question)

    def add_entry(self, entry: JournalEntry) -> None:
        """Add `entry` if the reference and another target answered it, each either live or as a shadow.

        Raises EscalatedEntryError.
        """
        if not entry.shadows:
            return
        results = {
            target: result
            for target, result in read_target_results(entry).items()
            if target == self.reference_target or target in self._pairs
        }
        if self.reference_target in results and len(results) > 1:
            questions = entry.questions.descriptions
            labels: list[int | None] = [None] * len(questions)
            for label in entry.labels:
                labels[label.question_index] = label.option_index
            unaudited_indexes = {label.question_index for label in entry.labels if label.source != "audit"}
            self.add_row(questions, labels, results, unaudited_indexes=unaudited_indexes)

    def iter_questions(self) -> Iterator[QuestionDescription]:
        """Yield the question of each sampled row."""
        for target in self.targets:
            yield from (row.pair.question for row in self._pairs[target].iter_values())
            yield from (question.description for question in self._unpaired[target].iter_values())

    def partition_groups(self, target: str) -> tuple[list[SampledGroup[SampledPair]], list[UnfittedGroup]]:
        """Return the groups of `target` that can be fitted, and the others."""
        groups = self._pairs[target].list_groups()
        fittable = {group.key: _remove_biased_labels(group) for group in groups if not group.is_short}
        builder = _UnfittedGroupBuilder(target)
        for group in groups:
            if group.is_short:
                builder.add_short_group(group.key, [row.display_name for row in group.values])
        for unpaired in self._unpaired[target].list_groups():
            for question in unpaired.values:
                if not is_calibratable(question.description):
                    builder.add_unsupported_question(question)
                elif (key := find_group(question.keys, fittable)) not in fittable:
                    builder.add_unanswered_question(key, question, unpaired.row_count / len(unpaired.values))
        return list(fittable.values()), builder.list_groups()


def _remove_biased_labels(group: SampledGroup[SampledPair]) -> SampledGroup[SampledPair]:
    labelled_rows = [row for row in group.values if row.pair.label is not None]
    audit_count = sum(row.is_label_representative for row in labelled_rows)
    if select_unbiased_labels(len(group.values), len(labelled_rows), audit_count) == "complete":
        return group
    values = [
        row if row.is_label_representative else structs.replace(row, pair=structs.replace(row.pair, label=None))
        for row in group.values
    ]
    return group._replace(values=values)


def read_target_results(entry: JournalEntry) -> dict[str, AliasResult]:
    """Return the uncalibrated answers of each target that answered `entry`. Raises EscalatedEntryError."""
    shadows = [shadow for _, shadow in entry.shadows]
    outcomes = [entry.outcome, *shadows]
    if samples := [shadow for shadow in shadows if shadow.sampled_target]:
        # A sample is never escalated, and has the live target's own outcome if that was.
        outcomes += [sample.paired for sample in samples if sample.paired]
    elif any(outcome.models for outcome in outcomes):
        raise EscalatedEntryError(
            f"{entry.alias} or its shadow escalates, so the journal lacks the answers below the threshold."
            " Fit from a file."
        )
    return {
        target: AliasResult(answers=decode_uncalibrated_answers(outcome), models=list_answer_models(outcome))
        for outcome in outcomes
        if not outcome.models and (target := _get_only_target(outcome))
    }


class SamplePrediction(NamedTuple):
    """What a dataset would give if every call succeeded."""

    fittable_group_count: int
    unfitted: list[UnfittedGroup]


def predict_sample(requests: Iterable[Sequence[QuestionDescription]]) -> SamplePrediction:
    """Group the questions of `requests` as `CalibrationSamples` does, before any answer exists."""
    sampler, builder = GroupSampler[str](), _UnfittedGroupBuilder(target="")
    previous_descriptions, questions = None, []
    for row_number, descriptions in enumerate(requests):
        if descriptions is not previous_descriptions:
            previous_descriptions, questions = descriptions, list(starmap(_build_question, enumerate(descriptions)))
        for question in questions:
            if is_calibratable(question.description):
                sampler.add(row_number, question.keys, question.display_name)
            else:
                builder.add_unsupported_question(question)
    groups = sampler.list_groups()
    short_groups = [group for group in groups if group.is_short]
    for group in short_groups:
        builder.add_short_group(group.key, group.values)
    return SamplePrediction(len(groups) - len(short_groups), builder.list_groups())


class _UnfittedGroupBuilder:
    """Builds one `UnfittedGroup` for each short group, and one for each type that cannot be calibrated."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._short_names = defaultdict[GroupKey, list[str]](list)
        self._row_counts = Counter[GroupKey]()
        self._unanswered_counts = defaultdict[GroupKey, float](float)
        self._unsupported_names = defaultdict[GroupKey, dict[str, None]](dict)

    def add_short_group(self, key: GroupKey, display_names: Sequence[str]) -> None:
        self._short_names[key] += display_names
        self._row_counts[key] = len(display_names)

    def add_unanswered_question(self, key: GroupKey, question: _Question, row_count: float) -> None:
        """`row_count` is the number of rows that the sampled `question` represents."""
        self._short_names[key].append(question.display_name)
        self._unanswered_counts[key] += row_count

    def add_unsupported_question(self, question: _Question) -> None:
        if len(names := self._unsupported_names[question.keys[-1]]) < MIN_FIT_ROW_COUNT:
            names[question.display_name] = None

    def list_groups(self) -> list[UnfittedGroup]:
        groups = []
        for key, names in self._short_names.items():
            row_count = self._row_counts[key]
            unit = "row" if row_count == 1 else "rows" if len(set(names)) == 1 else "rows over all its questions"
            reason = f"has {row_count} {unit}, and needs {MIN_FIT_ROW_COUNT}"
            if unanswered_count := round(self._unanswered_counts[key]):
                reason += f" (a target refused or failed on {unanswered_count:,} other rows)"
            groups.append(self._build_group(key, names, reason, MIN_FIT_ROW_COUNT - row_count))
        for key, unsupported_names in self._unsupported_names.items():
            reason = (
                "has only one option" if key.type in (Choice.kind, Score.kind) else "has no distribution to calibrate"
            )
            groups.append(self._build_group(key, unsupported_names, reason, None))
        return groups

    def _build_group(
        self, key: GroupKey, display_names: Iterable[str], reason: str, missing_row_count: int | None
    ) -> UnfittedGroup:
        return UnfittedGroup(
            question=format_group_name(key, display_names),
            type=f"{key.level_count}-level score" if key.level_count else key.type,
            target=self._target,
            reason=reason,
            missing_row_count=missing_row_count,
        )


def _build_question(index: int, question: QuestionDescription) -> _Question:
    # A score's level names are retained, since a rule may refer to one.
    description = structs.replace(omit_wording(question), options=question.options)
    display_name = truncate_text(question.name or question.instructions or f"question {index}", _MAX_NAME_LENGTH)
    return _Question(description, get_group_keys(description), display_name)


def _build_pair(
    question: _Question, index: int, label: int | None, reference: AliasResult, result: AliasResult
) -> SampledPair | None:
    """Return None if `question` cannot be calibrated, or if either target failed or refused it."""
    if reference.error or result.error or not is_calibratable(question.description):
        return None
    reference_answer, answer = reference.answers[index], result.answers[index]
    if not (isinstance(reference_answer, Distribution) and isinstance(answer, Distribution)):
        return None
    pair = AnswerPair(question.description, pack_answer(reference_answer), pack_answer(answer), label)
    return SampledPair(pair, question.display_name, reference.models[index], result.models[index])


def _get_only_target(outcome: StoredOutcome) -> str:
    """Return the target that produced all the answers, or an empty string if there is no such target."""
    targets = [attempt.target for attempt in outcome.trail if attempt.outcome == "ok"]
    return targets[0] if len(targets) == 1 and not outcome.error else ""

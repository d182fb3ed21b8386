"""Finds the recorded answers to a request."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ....adapters.presets import PRESETS
from ....decision.description import describe_questions
from ....decision.request import Request
from ...core.simulation import REPLAYED_MODEL_SUFFIX
from ..answer_source import FixedAnswers, NoAnswerError
from .content_keys import compute_content_key
from .differences import MAX_COMPARED_ENTRIES, build_content_error, build_questions_error
from .export_entry import ExportEntry
from .export_file import ExportFile
from .question_matching import QuestionKey, Questions, list_question_keys, list_variants


class _ContentGroup:
    """The entries with one content, indexed by their questions as the provider `dialect` can receive them."""

    def __init__(self, export: ExportFile, offsets: Sequence[int], dialect: str) -> None:
        self.offsets = offsets
        self.last_offset = offsets[0]
        """The entry that answered last."""
        self._answered_offsets: defaultdict[tuple[int, str | None], list[int]] = defaultdict(list)
        for offset in offsets:
            if (entry := export.read_entry(offset)).answers:
                for variant in list_variants(entry.questions, dialect):
                    questions_hash = hash(frozenset(list_question_keys(variant)))
                    for model in (None, *entry.list_model_names()):
                        self._answered_offsets[questions_hash, model].append(offset)

    def find_offsets(self, keys: frozenset[QuestionKey], model: str | None) -> Sequence[int]:
        """Return the answered entries with exactly these questions: those of `model`, if it has any."""
        return self._answered_offsets.get((hash(keys), model)) or self._answered_offsets.get((hash(keys), None), ())


class Replayer:
    def __init__(self, export: ExportFile) -> None:
        self._export = export
        self._groups: dict[tuple[bytes, str], _ContentGroup] = {}
        """Only for content that has several entries."""
        self._replay_counts: Counter[tuple[int, int]] = Counter()

    def find_answers(self, request: Request) -> FixedAnswers:
        """An `AnswerSource`. A request that was recorded several times gets each of its answers in turn, cyclically."""
        if request.media:
            raise NoAnswerError("The request has media, which the journal does not store, so it cannot be replayed.")
        if not self._export.list_offsets(content_key := compute_content_key(request.content)):
            raise build_content_error(self._export, request)
        group, received = self._get_group(content_key, request.dialect), describe_questions(request)
        keys = frozenset(list_question_keys(received))
        if offsets := group.find_offsets(keys, request.model):
            group.last_offset = self._select_next_offset(offsets)
        # Otherwise the request is a part of a recorded one, or it is refused.
        candidate_offsets = [group.last_offset, *(() if offsets else group.offsets[:MAX_COMPARED_ENTRIES])]
        candidates = [
            (entry, variant)
            for entry in map(self._export.read_entry, candidate_offsets)
            for variant in list_variants(entry.questions, request.dialect)
        ]
        for entry, variant in candidates:
            if answers := _build_answers(entry, variant, request):
                return answers
        entry, variant = min(candidates, key=lambda pair: len(keys.symmetric_difference(list_question_keys(pair[1]))))
        raise build_questions_error(entry, variant, received)

    def _get_group(self, content_key: bytes, dialect: str) -> _ContentGroup:
        group = self._groups.get((content_key, dialect))
        if group is None:
            group = _ContentGroup(self._export, self._export.list_offsets(content_key), dialect)
            if len(group.offsets) > 1:
                self._groups[content_key, dialect] = group
        return group

    def _select_next_offset(self, offsets: Sequence[int]) -> int:
        if len(offsets) == 1:
            return offsets[0]
        sequence_key = offsets[0], len(offsets)  # the same for every dialect, so that a fallback continues the sequence
        self._replay_counts[sequence_key] += 1
        return offsets[(self._replay_counts[sequence_key] - 1) % len(offsets)]


def _build_answers(entry: ExportEntry, variant: Questions, request: Request) -> FixedAnswers | None:
    """Return None unless `request` has the questions of `variant`, or a part of them that a gateway would send."""
    indexes_by_key = {key: index for index, key in enumerate(list_question_keys(variant))}
    keys = list_question_keys(describe_questions(request))
    if not entry.answers or not indexes_by_key.keys() >= set(keys):
        return None
    indexes = [indexes_by_key[key] for key in keys]
    max_question_count = PRESETS[request.dialect].get_capabilities(request.model or "").max_questions
    is_split = max_question_count is not None and len(variant) > max_question_count
    if len(indexes) < len(variant) and not is_split and not set(indexes) <= set(entry.escalated):
        return None
    answers = [
        entry.build_answer(index, question, variant[index].options)
        for index, question in zip(indexes, request.questions, strict=True)
    ]
    return FixedAnswers(answers, f"{entry.model}{REPLAYED_MODEL_SUFFIX}")

"""Corruptions of a valid reply. Each is sent with HTTP 200, and each must fail verification."""

from collections.abc import Callable
from typing import Any


def _get_answers(reply: Any) -> list[Any]:
    answers = reply["answers"]
    return list(answers.values()) if isinstance(answers, dict) else answers


def _find_answer_or_corrupt(reply: Any, key: str) -> Any:
    """Return the first answer that has `key`. If there is none, corrupt `reply` with an out-of-range value instead."""
    answer = next((answer for answer in _get_answers(reply) if key in answer), None)
    if answer is None:
        _set_out_of_range(reply)
    return answer


def _map_probabilities(answer: Any, transform: Callable[[float], Any]) -> None:
    probabilities = answer["probabilities"]
    if isinstance(probabilities, dict):
        answer["probabilities"] = {key: transform(p) for key, p in probabilities.items()}
    else:
        answer["probabilities"] = [row | {"probability": transform(row["probability"])} for row in probabilities]


def round_down(reply: Any) -> None:
    """Make each choice's probabilities sum to 0.99. This is valid at two decimals, so it is not a corruption."""
    for answer in (answer for answer in _get_answers(reply) if "choice" in answer):
        probabilities = answer["probabilities"]
        rows = (
            [(probabilities, key) for key in probabilities]
            if isinstance(probabilities, dict)
            else [(row, "probability") for row in probabilities]
        )
        container, key = min(
            ((container, key) for container, key in rows if container[key]), key=lambda row: row[0][row[1]]
        )
        container[key] = round(container[key] - 0.01, 2)


def _corrupt_first_answer(reply: Any, value: Any) -> None:
    answer = _get_answers(reply)[0]
    if "probabilities" in answer:
        _map_probabilities(answer, lambda _p: value)
    else:
        answer[next(key for key in ("noul", "probability", "box") if key in answer)] = value


def _set_out_of_range(reply: Any) -> None:
    _corrupt_first_answer(reply, 1.07)


def _scale_probabilities(reply: Any) -> None:
    if answer := _find_answer_or_corrupt(reply, "probabilities"):
        _map_probabilities(answer, lambda p: round(p * 0.93, 6))


def _choose_lowest_option(reply: Any) -> None:
    if answer := _find_answer_or_corrupt(reply, "choice"):
        probabilities = answer["probabilities"]
        pairs = (
            probabilities.items()
            if isinstance(probabilities, dict)
            else [(row["value"], row["probability"]) for row in probabilities]
        )
        answer["choice"] = min(pairs, key=lambda pair: pair[1])[0]


def _corrupt_score(reply: Any) -> None:
    if answer := _find_answer_or_corrupt(reply, "score"):
        answer["score"] += 0.4 if answer["score"] < 0.5 else -0.4


def _drop_last(collection: Any) -> None:
    collection.popitem() if isinstance(collection, dict) else collection.pop()


def _drop_last_option(reply: Any) -> None:
    if answer := _find_answer_or_corrupt(reply, "probabilities"):
        _drop_last(answer["probabilities"])


def _set_negative_usage(reply: Any) -> None:
    reply["usage"] |= {"input_tokens": -1, "total_input_tokens": -1}


CORRUPTIONS: dict[str, Callable[[Any], None]] = {
    "phantom": _scale_probabilities,
    "out-of-range": _set_out_of_range,
    "nan": lambda reply: _corrupt_first_answer(reply, float("nan")),
    "wrong-choice": _choose_lowest_option,
    "wrong-score": _corrupt_score,
    "missing-option": _drop_last_option,
    "missing-answer": lambda reply: _drop_last(reply["answers"]),
    "bad-usage": _set_negative_usage,
}

"""The answers that TypeSafe, OpenRouter and Gemini have in common."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class KeyedAnswer(TypedDict):
    type: Literal["noul", "choice", "score", "box", "refusal", "multi_choice"]
    noul: NotRequired[float]
    choice: NotRequired[str]
    score: NotRequired[float]
    choices: NotRequired[list[str]]
    box: NotRequired[dict[str, float] | None]
    found: NotRequired[float]
    probabilities: NotRequired[dict[str, float]]
    legend: NotRequired[dict[str, Any]]
    confidence: NotRequired[float | None]

"""Perplexity's Decisions API: TypeSafe's body, with web search options."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from .openrouter import OpenRouterRequest


class SearchOptions(TypedDict, total=False):
    mode: Literal["web_grounding"] | None
    max_staleness: Annotated[int, Field(ge=0)] | None


class PerplexityRequest(OpenRouterRequest, SearchOptions):
    pass

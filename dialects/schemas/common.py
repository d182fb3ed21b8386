"""Type aliases that the wire schemas share."""

from typing import Annotated, Any, TypeVar

from pydantic import Field

T = TypeVar("T")

Many = Annotated[list[T], Field(fail_fast=True)]
OneOrMore = Annotated[list[T], Field(fail_fast=True, min_length=1)]
Alternatives = Annotated[list[T], Field(fail_fast=True, min_length=2, max_length=255)]
Named = Annotated[dict[str, T], Field(fail_fast=True, min_length=1)]
Either = Annotated[T, Field(union_mode="left_to_right")]
ByType = Annotated[T, Field(discriminator="type")]

ModelName = Annotated[str, Field(min_length=1, max_length=256)]
JsonObject = dict[Any, Any]

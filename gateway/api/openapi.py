"""Builds /openapi.json from the schemas that requests are validated against."""

from functools import cache, reduce
from operator import or_
from typing import Annotated, Any

import msgspec
from pydantic import Field, TypeAdapter

from ...decision.jsontext import dump_json
from ...dialects.openai import OPENAI
from ...dialects.registry import DIALECTS_BY_PATH, HEADER_IDENTIFIED_DIALECTS
from .. import __version__
from ..journal.subjects import ErasureResult
from ..pipeline.feedback import MAX_ITEM_COUNT, Feedback, FeedbackResult, FeedbackResults
from .erasure import QUERY_PARAMETERS

_FEEDBACK_PATH = "/v1/feedback"
_GET_ROUTE_SUMMARIES = {
    "/v1/models": "The aliases, in a body that every SDK parses",
    "/v1beta/models": "The aliases, at Gemini's path",
    "/api/v1/models": "The aliases, at OpenRouter's path",
    "/v1/models/{id}": "One alias",
    "/v1/decision-models": "The aliases, with their targets' capabilities",
    "/v1/journal/{id}": "The journal's entries with this request id",
    "/v1/info": "The gateway's version, and the contracts that it supports",
    "/healthz": "Liveness",
    "/ready": "Readiness",
}


@cache
def build_openapi_document() -> bytes:
    schemas: dict[str, tuple[Any, ...]] = {path: dialect.schemas for path, dialect in DIALECTS_BY_PATH.items()}
    schemas |= {dialect.batch.path: dialect.batch.schemas for dialect in DIALECTS_BY_PATH.values() if dialect.batch}
    shared_path_schemas = zip(*(dialect.schemas for dialect in (OPENAI, *HEADER_IDENTIFIED_DIALECTS)), strict=True)
    schemas[OPENAI.paths[0]] = tuple(reduce(or_, variants) for variants in shared_path_schemas)
    shared_path_note = "".join(
        f", or the {dialect.name} dialect with {(dialect.identifying_header or b'').decode()}"
        for dialect in HEADER_IDENTIFIED_DIALECTS
    )
    feedback_body = Feedback | Annotated[list[Feedback], Field(max_length=MAX_ITEM_COUNT)]
    schemas[_FEEDBACK_PATH] = feedback_body, FeedbackResult | FeedbackResults, schemas[OPENAI.paths[0]][2]
    json_schemas, definitions = TypeAdapter.json_schemas(
        [
            ((path, index), "validation", TypeAdapter(schema))
            for path in schemas
            for index, schema in enumerate(schemas[path])
        ],
        ref_template="#/components/schemas/{model}",
    )
    paths: dict[str, Any] = {
        path: {"get": _describe_get_operation(path, summary)} for path, summary in _GET_ROUTE_SUMMARIES.items()
    }
    for path in schemas:
        request, reply, error = (_build_json_content(json_schemas[(path, index), "validation"]) for index in range(3))
        if path == _FEEDBACK_PATH:
            summary = "Label past decisions with their true answers"
            description = "The labels are on disk. For an array, each item has its own status."
        else:
            note = shared_path_note if DIALECTS_BY_PATH[path] is OPENAI else ""
            summary, description = f"Decide, in the {DIALECTS_BY_PATH[path].name} dialect{note}", "Verified answers"
        operation = {
            "summary": summary,
            "requestBody": {"required": True, **request},
            "responses": {
                "200": {"description": description, **reply},
                "default": {"description": "An error", **error},
            },
        }
        paths[path] = {"post": operation}
    paths["/v1/journal"] = {"delete": _describe_erasure_operation()}
    security_schemes = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "google": {"type": "apiKey", "in": "header", "name": "x-goog-api-key"},
    }
    document = dump_json(
        {
            "openapi": "3.1.0",
            "info": {"title": "Probity", "version": __version__},
            "security": [{name: []} for name in security_schemes],
            "paths": paths,
            "components": {"schemas": definitions["$defs"], "securitySchemes": security_schemes},
        }
    )
    # pydantic prefixes a repeated class name with its module path. The public component names omit the package.
    return document.replace(b"probity__dialects__", b"dialects__")


def _describe_get_operation(path: str, summary: str) -> dict[str, Any]:
    parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}] if "{" in path else []
    responses = {
        "200": {"description": summary, **_build_json_content({"type": "object"})},
        "default": {"description": "An error"},
    }
    return {"summary": summary, "parameters": parameters, "responses": responses}


def _describe_erasure_operation() -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}
        for name, description in QUERY_PARAMETERS.items()
    ]
    _, schemas = msgspec.json.schema_components([ErasureResult])
    responses = {
        "200": {"description": "The erasure is complete", **_build_json_content(schemas[ErasureResult.__name__])},
        "default": {"description": "An error"},
    }
    return {"summary": "Erase an end user's or a request's entries", "parameters": parameters, "responses": responses}


def _build_json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}

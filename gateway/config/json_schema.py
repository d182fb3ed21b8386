"""Builds the JSON Schema of a config file as an editor parses it.

An editor converts YAML scalars by their form, and substitutes no variables. The loader does the opposite (see
`yaml_document.py`), so each scalar type of the models is widened to every form that the loader accepts for it.
"""

import ast
import inspect
from itertools import pairwise
from typing import Any

import msgspec

from ...adapters.presets import PRESETS
from ...decision.capabilities import Capabilities
from . import schema

JsonSchema = dict[str, Any]

_REFERENCE_TEMPLATE = "#/definitions/{model}"
_VARIABLE_PATTERN = r"\$\{[^}]+\}"
_NUMBER_PATTERN = r"^\s*[-+]?(\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d+)?\s*$"
_BOOLEAN_LITERALS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n")
# JSON Schema's patterns have no case-insensitive flag.
_BOOLEAN_PATTERN = "^(0|1|{})$".format(
    "|".join("".join(f"[{letter}{letter.upper()}]" for letter in literal) for literal in _BOOLEAN_LITERALS)
)


def build_json_schema() -> JsonSchema:
    """Return a draft-07 schema, which is the draft that editors support best."""
    root = schema.Config.model_json_schema(ref_template=_REFERENCE_TEMPLATE)
    definitions = root.pop("$defs") | msgspec.json.schema_components([Capabilities])[1]
    _add_validator_forms(definitions)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Probity config",
        **_convert_section(root, schema.Config),
        "definitions": {
            name: _convert_section(definition, getattr(schema, name)) for name, definition in definitions.items()
        },
    }


def _add_validator_forms(definitions: dict[str, JsonSchema]) -> None:
    """Describe the forms that the models' validators accept, where those differ from the fields' types."""
    key, upstream, alias = (definitions[f"{name}Config"]["properties"] for name in ("Key", "Upstream", "Alias"))
    key["key"] = {"anyOf": [{"type": "string"}, key["key"]]}
    upstream["api_key"] = {"anyOf": [*key["key"]["anyOf"], {"type": "null"}]}
    upstream["provider"] = {"enum": list(PRESETS)}
    upstream["capabilities"] = {"$ref": _REFERENCE_TEMPLATE.format(model="Capabilities")}
    alias["calibration"]["examples"] = ["auto"]


def _convert_section(definition: JsonSchema, section: type) -> JsonSchema:
    descriptions = _read_attribute_docstrings(section)
    properties = {name: _widen_scalars(setting) for name, setting in definition["properties"].items()}
    for name in properties.keys() & descriptions.keys():
        properties[name]["description"] = descriptions[name]
    required = {"required": definition["required"]} if definition.get("required") else {}
    return {"type": "object", "properties": properties, **required, "additionalProperties": False}


def _widen_scalars(original: JsonSchema) -> JsonSchema:
    node = {keyword: value for keyword, value in original.items() if keyword not in ("title", "format")}
    if not isinstance(node.get("default"), str | int | float):
        node.pop("default", None)
    for keyword in node.keys() & {"items", "additionalProperties"}:
        node[keyword] = _widen_scalars(node[keyword])
    match node:
        case {"anyOf": members}:
            node["anyOf"] = list(map(_widen_scalars, members))
        case {"enum": _}:
            node.pop("type", None)
            node["anyOf"] = [{"enum": node.pop("enum")}, {"type": "string", "pattern": _VARIABLE_PATTERN}]
        case {"type": "string"}:
            node["type"] = ["string", "number", "boolean"]
        case {"type": "integer" | "number" as number_type}:
            node |= {"type": [number_type, "string"], "pattern": f"{_VARIABLE_PATTERN}|{_NUMBER_PATTERN}"}
        case {"type": "boolean"}:
            node |= {"type": ["boolean", "string", "integer"], "minimum": 0, "maximum": 1}
            node["pattern"] = f"{_VARIABLE_PATTERN}|{_BOOLEAN_PATTERN}"
    return node


def _read_attribute_docstrings(section: type) -> dict[str, str]:
    """Return each field's docstring. pydantic's `use_attribute_docstrings` would parse the source at every start."""
    docstrings = {}
    for base in section.__mro__:
        if base.__module__ == section.__module__:
            (class_definition,) = ast.parse(inspect.getsource(base)).body
            for statements in pairwise(ast.iter_child_nodes(class_definition)):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                        docstrings[name] = " ".join(docstring.split())
    return docstrings

"""A JSON Schema of the hardware YAML as users write it, for editors."""

from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from neurosim.hardware.meanings import MEANINGS
from neurosim.hardware.reading import FIELDS, presets
from neurosim.hardware.schema import FORMAT_VERSION, Standing

Schema = dict[str, Any]


class _Draft7(GenerateJsonSchema):
    """The draft that most editors read, in which a pair's items have another keyword."""

    def tuple_schema(self, schema: Any) -> Schema:
        made = super().tuple_schema(schema)
        return {"items" if keyword == "prefixItems" else keyword: part for keyword, part in made.items()}


def hardware_schema() -> Schema:
    """It judges keys, words and units. Missing keys, bounds and faults between keys are for `check_hardware`."""
    definitions: Schema = {}
    properties: Schema = {
        "format_version": {"description": "The version of this format.", "const": FORMAT_VERSION},
        "extends": {
            "description": "A preset, or a file relative to this one, that gives every key left out here.",
            "type": "string",
            "examples": presets(),
        },
        "sources": {
            "description": "Short names for sources, which a figure's source may use.",
            "type": "object",
            "additionalProperties": {"type": "string"},
        },
    }
    for key, field in FIELDS.items():
        adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
        value = adapter.json_schema(ref_template="#/definitions/{model}", schema_generator=_Draft7)
        definitions |= value.pop("$defs", {}) | {key: value}
        properties[key] = _value_or_figure(key)
        section, _, name = key.rpartition(".")
        if section:
            properties.setdefault(section, _only({}))["properties"][name] = {"$ref": f"#/properties/{key}"}
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A chip for neurosim"}
    return about | _only(properties) | {"definitions": definitions}


def _only(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value_or_figure(key: str) -> Schema:
    value = {"$ref": f"#/definitions/{key}"}
    figure = {
        "value": value,
        "range": {"description": "[low, high]", "type": "array", "items": value, "minItems": 2, "maxItems": 2},
        "standing": {"description": "How the value is known.", "enum": list(get_args(Standing))},
        "source": {"description": "Where it comes from, or a key of sources.", "type": ["string", "number"]},
    }
    return {"description": MEANINGS.get(key, ""), "anyOf": [value, _only(figure) | {"required": ["value"]}]}

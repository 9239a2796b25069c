"""Documents the keys of a settings class: default, allowed values and description."""

import json
import math
from functools import cache
from typing import Any, NamedTuple

from infantsim.config.document import to_json_value
from infantsim.settings import Settings

TYPE_DESCRIPTIONS = {
    "integer": "an integer",
    "number": "a number",
    "string": "a string",
    "array": "a list",
    "object": "a table",
    "boolean": "true or false",
}
BOUND_DESCRIPTIONS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
    "multipleOf": "in steps of",
}


class KeyDoc(NamedTuple):
    name: str
    default: str
    """In TOML syntax, or empty if the default is None or the key is required."""
    allowed_values: str
    description: str


@cache
def describe_keys(settings_type: type[Settings]) -> tuple[KeyDoc, ...]:
    schemas = settings_type.model_json_schema()["properties"]
    keys = []
    for name, field in settings_type.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        allowed_values = _format_schema(schemas[name]) + " (required)" * field.is_required()
        description = " ".join((field.description or "").split())
        keys.append(
            KeyDoc(name, "" if default is None else _format_toml(default), allowed_values, description)
        )
    return tuple(keys)


def _format_schema(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(_format_schema(member) for member in schema["anyOf"] if member["type"] != "null")
    if "enum" in schema or "const" in schema:
        *others, last = map(_format_toml, schema.get("enum") or [schema["const"]])
        return f"{', '.join(others)} or {last}" if others else last
    if schema.get("format") == "path":
        return "a path"
    bounds = [f"{text} {schema[bound]:,g}" for bound, text in BOUND_DESCRIPTIONS.items() if bound in schema]
    return " ".join([TYPE_DESCRIPTIONS[schema["type"]], *bounds])


def _format_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + "}"
    return "inf" if value == math.inf else json.dumps(to_json_value(value), ensure_ascii=False)

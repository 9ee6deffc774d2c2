"""Compute canonical schemas and their digests, and cut a reply down to an older schema."""

import hashlib
from typing import Any

import rfc8785
from pydantic import BaseModel

Schema = dict[str, Any]

_ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated", "$defs"})


def canonical(model: type[BaseModel]) -> Schema:
    """Return only the model's shape, which a reworded docstring or new pydantic cannot change."""
    schema = model.model_json_schema()
    return _shape(schema, schema.get("$defs", {}))


def _shape(node: Schema, definitions: dict[str, Schema]) -> Schema:
    shape: Schema = {}
    for keyword, value in node.items():
        if keyword in _ANNOTATIONS:
            continue
        match keyword, value:
            case "$ref", reference:
                shape |= _shape(definitions[reference.rpartition("/")[2]], definitions)
            case "anyOf" | "allOf", options:
                # An absent value is left out, never null.
                kept = [_shape(o, definitions) for o in options if o != {"type": "null"}]
                shape |= kept[0] if len(kept) == 1 else {keyword: kept}
            case "properties", fields:
                shape[keyword] = {name: _shape(f, definitions) for name, f in fields.items()}
            case "const", only:
                shape["enum"] = [only]
            case "required" | "enum", members:
                shape[keyword] = sorted(members)
            case _, dict():
                shape[keyword] = _shape(value, definitions)
            case _:
                shape[keyword] = value
    return shape


def digest(schema: Any) -> str:
    return _hash({"v": 1, "root": _hash(schema), "members": []})


def _hash(value: Any) -> str:
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def cut_down(value: Any, schema: Schema) -> Any:
    """Return `value` without the fields that `schema` does not know, at any depth."""
    match value, schema:
        case dict(), {"properties": fields}:
            return {key: cut_down(v, fields[key]) for key, v in value.items() if key in fields}
        case dict(), {"additionalProperties": dict(each)}:
            return {key: cut_down(v, each) for key, v in value.items()}
        case list(), {"items": each}:
            return [cut_down(item, each) for item in value]
        case _:
            return value


def misfit(value: Any, schema: Schema) -> str | None:
    """Say where `value` breaks `schema`, or return None if it fits."""
    import jsonschema  # Slow to import, and needed only for a caller that pins an older shape.

    error = next(iter(jsonschema.Draft202012Validator(schema).iter_errors(value)), None)
    return None if error is None else f"{error.json_path}: {error.message}"

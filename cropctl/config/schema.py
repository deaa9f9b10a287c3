"""The JSON Schema of a pipeline file, from the models that check one."""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import ValidationError

from cropctl.config.keys import Config
from cropctl.core.models import Model
from cropctl.steps import STEPS

Schema = dict[str, Any]


def schema_text() -> str:
    """Returns the whole schema as JSON. It is draft 7 with no references, which every editor follows."""
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "cropctl", **schema_of(Config)}
    return json.dumps(schema, indent=2) + "\n"


def schema_of(model: type[Model]) -> Schema:
    """Returns the schema of one part of a pipeline, with its nested parts written out."""
    generated = model.model_json_schema()
    properties = {key: _key_schema(model, key, schema) for key, schema in generated["properties"].items()}
    schema = {
        "description": generated["description"],
        # The other keywords speak only of objects, so a bare path passes them.
        "type": ["object", "string"] if model.short_for else "object",
        "properties": properties,
        "additionalProperties": False,
    }
    if "required" in generated:
        schema["required"] = generated["required"]
    return schema


def _key_schema(model: type[Model], key: str, generated: Schema) -> Schema:
    """Returns the schema of one key, given the one that pydantic has generated for it."""
    section = model.model_under(key)
    if section:
        return _section_schema(section, is_required=model.model_fields[key].is_required())
    description = description_of(model, key)
    if model is Config and key == "steps":
        return {"description": description, "type": ["array", "null"], "items": _step_schema()}

    schema = {}
    for keyword, value in sorted((generated | {"description": description}).items()):
        if keyword != "title" and value is not None:
            schema[keyword] = value
    if "anyOf" in schema:
        schema["anyOf"] = alternatives(schema)
    return schema


def _section_schema(section: type[Model], is_required: bool) -> Schema:
    schema = schema_of(section)
    schema["description"] += f" A bare path stands for `{section.short_for}`."
    if not is_required:
        schema["type"].append("null")
    return schema


def alternatives(schema: Schema) -> list[Schema]:
    """Returns the choices that a schema allows, with nested `anyOf` lists flattened."""
    if "anyOf" not in schema:
        return [schema]
    choices = []
    for choice in schema["anyOf"]:
        choices += alternatives(choice)
    return choices


def _step_schema() -> Schema:
    """Returns the schema of an item of `steps`: a step's name with its parameters, or a bare name."""
    schemas_by_name = {}
    bare_names = []
    for name, step in STEPS.items():
        schema = schema_of(step)
        if _needs_no_key(step):
            schema["type"] = ["object", "null"]
            bare_names.append({"const": name, "description": schema["description"]})
        schemas_by_name[name] = schema
    name_with_parameters = {
        "type": "object",
        "properties": schemas_by_name,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    return {"anyOf": [name_with_parameters, *bare_names]}


def _needs_no_key(model: type[Model]) -> bool:
    try:
        model.model_validate({})
    except ValidationError:
        return False
    return True


def description_of(model: type[Model], key: str) -> str | None:
    """Returns the docstring under a key's field. pydantic would slowly read them all at every start."""
    field_names = {field.alias or name: name for name, field in model.model_fields.items()}
    field_name = field_names[key]
    for base in model.__mro__:
        if field_name in inspect.get_annotations(base):
            docstring = _field_docstrings(base).get(field_name)
            if docstring:
                return docstring
    return None


@cache
def _field_docstrings(model: type) -> dict[str, str]:
    """Reads a class's source, and returns the docstrings of its fields by name."""
    (definition,) = ast.parse(dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings

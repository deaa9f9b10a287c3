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


def pipeline_schema() -> Schema:
    """Draft 7 with no references, which every editor follows."""
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "cropctl"} | schema_of(Config)


def schema_text() -> str:
    return json.dumps(pipeline_schema(), indent=2) + "\n"


def schema_of(model: type[Model]) -> Schema:
    """The schema of one part of a pipeline, with its nested parts written out."""
    own = model.model_json_schema()
    described = {
        key: dict(sorted((schema | {"description": description_of(model, key)}).items()))
        for key, schema in own["properties"].items()
    }
    properties = {key: _property(model, key, schema) for key, schema in described.items()}
    schema = {
        "description": own["description"],
        # The other keywords speak only of objects, so a bare path passes them.
        "type": ["object", "string"] if model.short_for else "object",
        "properties": properties,
        "additionalProperties": False,
    }
    return schema | ({"required": own["required"]} if "required" in own else {})


def description_of(model: type[Model], key: str) -> str | None:
    """The docstring under a key's field. pydantic would read them all at every start, which is slow."""
    name = next(name for name, field in model.model_fields.items() if key == (field.alias or name))
    owners = (kind for kind in model.__mro__ if name in inspect.get_annotations(kind))
    return next(filter(None, (_field_docstrings(kind).get(name) for kind in owners)), None)


@cache
def _field_docstrings(kind: type) -> dict[str, str]:
    docstrings = {}
    (definition,) = ast.parse(dedent(inspect.getsource(kind))).body
    for statements in pairwise(getattr(definition, "body", ())):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


def _property(model: type[Model], key: str, schema: Schema) -> Schema:
    if inner := model.model_under(key):
        nested = schema_of(inner)
        optional = [] if model.model_fields[key].is_required() else ["null"]
        description = f"{nested['description']} A bare path stands for `{inner.short_for}`."
        return nested | {"description": description, "type": nested["type"] + optional}
    if (model, key) == (Config, "steps"):
        return {"description": schema["description"], "type": ["array", "null"], "items": _step()}
    schema = {word: value for word, value in schema.items() if word != "title" and value is not None}
    return schema | ({"anyOf": alternatives(schema)} if "anyOf" in schema else {})


def alternatives(schema: Schema) -> list[Schema]:
    """With nested choices laid flat."""
    return [a for inner in schema["anyOf"] for a in alternatives(inner)] if "anyOf" in schema else [schema]


def _step() -> Schema:
    steps = {name: schema_of(step) for name, step in STEPS.items()}
    bare = [name for name, step in STEPS.items() if _needs_no_key(step)]
    for name in bare:
        steps[name]["type"] = ["object", "null"]
    return {
        "anyOf": [
            {
                "type": "object",
                "properties": steps,
                "additionalProperties": False,
                "minProperties": 1,
                "maxProperties": 1,
            },
            *({"const": name, "description": steps[name]["description"]} for name in bare),
        ]
    }


def _needs_no_key(model: type[Model]) -> bool:
    try:
        model.model_validate({})
    except ValidationError:
        return False
    return True

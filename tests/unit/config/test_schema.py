import json

import pytest
import yaml
from jsonschema import Draft7Validator

from cropctl.config.raw import RawConfig
from cropctl.errors import PipelineError
from cropctl.steps import STEPS
from tests.support.jobs import ROOT, cli


@pytest.fixture(scope="module")
def schema():
    return json.loads(cli("schema").stdout)


def verdicts(schema, text):
    """The schema's, and cropctl's own."""
    tree = {"input": "in", "output": "out"} | yaml.safe_load(text)
    try:
        RawConfig(tree).checked()
    except PipelineError:
        return Draft7Validator(schema).is_valid(tree), False
    return Draft7Validator(schema).is_valid(tree), True


def test_it_is_a_schema_that_describes_every_key(schema):
    Draft7Validator.check_schema(schema)
    parts = [schema, schema["properties"]["steps"]["items"]["anyOf"][0]]
    assert list(parts[1]["properties"]) == list(STEPS)
    while parts:
        for key, inner in parts.pop().get("properties", {}).items():
            assert inner["description"], key
            parts.append(inner)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_points_to_it_and_passes(schema, path):
    assert path.read_text().startswith("# yaml-language-server: $schema=schema.json\n")
    assert verdicts(schema, path.read_text()) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        *(f"steps: [{name}: {step.example}]" for name, step in STEPS.items()),
        "steps: [untile]",
        "steps:\n- untile:",
        "steps:",
        "steps: [tile: {size: 640x480, overlap: 25%}, resize: {size: [3, 4]}]",
        "steps: [convert: {scale: 1/255, mean: [0.5, 0.4, 0.3]}, pad: {amount: 2, fill: .nan}]",
        "input: {images: a, masks: b, pairs: {path: c}, labels: null, classes: [cat, dog]}",
        "output: {path: a, split: 'train=0.8,val=0.2', keep_empty: 10%}",
    ],
)
def test_short_forms_pass(schema, text):
    assert verdicts(schema, text) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "sead: 1",
        "input: {images: a, mask: b}",
        "input: {images: a, masks: {path: b, fil: 0}}",
        "input: {masks: b}",
        "output: {path: a, format: tar}",
        "steps: [tiles: {size: 8}]",
        "steps: [tile]",
        "steps: [nothing]",
        "steps: [tile: {size: 8, overlaps: 2}]",
        "steps: [tile: {size: 8, overlap: 0.25}]",
        "steps: [tile: {size: 640*480}]",
        "steps: [{tile: {size: 8}, untile: null}]",
        "steps: {tile: {size: 8}}",
    ],
)
def test_mistakes_do_not(schema, text):
    assert verdicts(schema, text) == (False, False)

"""The table of flags, and how flags become a pipeline."""

import pytest
import yaml

from cropctl.cli import flags
from cropctl.config.keys import Config
from cropctl.steps import STEPS
from tests.support.jobs import cli

SECTIONS = [section for section in vars(flags).values() if isinstance(section, flags.Section)]


def steps_named(prefix):
    """Returns the steps that a name in `ADDED_STEPS` may stand for."""
    if prefix == flags.COMMAND_STEP:
        return [STEPS[name] for name in ("tile", "space_to_batch", "untile")]
    return [STEPS[flags.ADDED_STEPS[prefix]]]


def is_key(key):
    *sections, last = key.split(".")
    if sections and sections[0] in flags.ADDED_STEPS:
        return any(last in step.fields_by_key() for step in steps_named(sections[0]))
    model = Config
    for section in sections:
        model = model.model_under(section)
    return last in model.fields_by_key()


def test_every_row_names_a_key_that_exists():
    keys = {flag.key for section in SECTIONS for flag in section.flags if flag.key}
    assert "input.masks.path" in keys
    assert [key for key in keys if not is_key(key)] == []


def test_the_steps_of_flags_have_one_order_however_they_are_typed():
    typed = ["--min-valid=0.5", "--size=8", "--scales=1,2", "--pixel-size=1m", "--step=crop: {size: 64}"]
    printed = cli("tile", "in", "-o", "out", *typed, "--print-pipeline").stdout
    steps = yaml.safe_load(printed)["steps"]
    assert [next(iter(step)) for step in steps] == ["crop", "resize", "resize", "tile", "filter"]
    assert "pixel_size" in steps[1]["resize"]


@pytest.mark.parametrize(
    ("words", "argument"),
    [(["apply", "-o", "out"], "IMAGES"), (["inspect"], "IMAGES"), (["untile", "-o", "out"], "TILES")],
)
def test_an_error_names_the_argument_as_the_help_does(words, argument):
    assert cli(*words, "", status=2).stderr.startswith(f"error: {argument}: input.images: ")


@pytest.mark.parametrize("flag", ["--format", "--on-error"])
def test_an_empty_choice_is_refused(flag):
    stderr = cli("apply", "in", "-o", "out", flag, "", status=2).stderr
    assert stderr.startswith(f"error: {flag}: ") and "an empty value is unknown" in stderr

"""No option is dropped, and no shard holds just one class."""

import tarfile
from pathlib import Path

import click
import pytest

from cropctl.cli import cropctl as commands
from tests.support.jobs import cli, photos, report, tree


def options_with_one_value():
    for name, command in commands.commands.items():
        for option in command.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                yield name, option.opts[0]


def test_every_option_refuses_a_second_value():
    cases = list(options_with_one_value())
    assert {("tile", "--pairs"), ("apply", "--labels"), ("run", "--input")} <= set(cases)
    for command, flag in cases:
        assert f"{flag} is given 2 times" in cli(command, "in", flag, "1", flag, "2", status=2).stderr


def test_a_key_is_set_once():
    twice = "--set", "input.table=a.csv", "--set", "input.table=b.csv"
    assert "sets the same key" in cli("apply", "in", "-o", "out", *twice, status=2).stderr


def classes_by_shard():
    classes = []
    for path in sorted(Path("out").glob("*.tar")):
        with tarfile.open(path) as tar:
            classes.append({tar.extractfile(member).read() for member in tar if member.name.endswith(".cls")})
    return classes


@pytest.mark.parametrize("command", [["apply"], ["tile", "--size=20"]])
def test_class_folders_are_mixed_in_shards_and_a_new_image_redoes_none(command):
    for name in ("cat", "dog", "fox"):
        photos(Path("in", name), 20, size=(20, 20))
    command = [*command, "in", "-o", "out", "--classes=folders", "--format=webdataset", "--shard-size=20"]
    cli(*command)
    assert [len(classes) for classes in classes_by_shard()] == [3, 3, 3]
    before = {name: data for name, data in tree("out").items() if name.endswith(".tar")}
    photos(Path("in/cat/more"), 1, size=(20, 20))
    rerun = report(*command)
    assert (rerun["shards_written"], rerun["shards_removed"]) == (1, 0)
    assert before.items() <= tree("out").items()

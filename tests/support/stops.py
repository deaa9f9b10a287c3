"""Follows a stop as a user does: by running one of the commands that it prints."""

import shlex
from pathlib import Path

from tests.support.jobs import cli


def offered(*command):
    """A stop's message, and the arguments of each command that it gives. Nothing may have been written."""
    message = cli(*command, status=2).stderr
    assert not Path("out").exists()
    lines = [shlex.split(line) for line in message.splitlines() if line.startswith("  cropctl ")]
    assert lines, message
    return message, [words[1:] for words in lines]


def chosen(word, *command):
    """The one offered command that has this word."""
    message, commands = offered(*command)
    fitting = [arguments for arguments in commands if word in shlex.join(arguments)]
    assert len(fitting) == 1, message
    return fitting[0]

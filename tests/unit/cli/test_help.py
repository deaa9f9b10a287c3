import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import cropctl
from cropctl.cli import cropctl as commands
from tests.support.jobs import ROOT, cli, process


@pytest.mark.parametrize("name", [None, *commands.commands])
def test_each_help_has_examples_that_parse(name):
    text = cli(*filter(None, [name]), "--help").stdout.replace("\\\n", "")
    examples = re.findall(r"^    cropctl ([^|>\n]*)", text.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for example in examples:
        command, *words = shlex.split(example, comments=True)
        commands.commands[command].make_context(command, words)


@pytest.mark.parametrize("name", ["apply", "tile", "untile"])
def test_help_has_examples_and_then_a_few_common_options(name):
    before, _, after = cli(name, "--help").stdout.partition("Common options:\n")
    common = re.findall(r"^  (-\S+)", after.partition("\n\n")[0], re.MULTILINE)
    assert "Examples:" in before and "\n  -" not in before
    assert common[0] == "-o," and len(common) <= 7


def test_help_imports_nothing_slow():
    program = (
        "import sys; from cropctl.cli import cropctl\n"
        "for words in [[], *([name] for name in cropctl.commands)]:\n"
        "    cropctl([*words, '--help'], standalone_mode=False)\n"
        "print(*{name.partition('.')[0] for name in sys.modules}, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    loaded = set(result.stderr.split())
    assert "click" in loaded and not loaded & {"numpy", "pydantic", "numba", "yaml", "PIL", "tqdm"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("cropctl p", ["plain,plan", "plain,preview"]),
        ("cropctl inspect a --de", ["plain,--deep"]),
        ("cropctl tile a --edge p", ["plain,pad", "plain,partial"]),
        ("cropctl plan conf", ["file,conf"]),
    ],
)
def test_completion(line, offered):
    asked = {"_CROPCTL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert CliRunner().invoke(commands, env=asked).stdout.split() == offered


def test_the_program_prints_its_completion_script():
    assert "complete -o nosort" in process(env=os.environ | {"_CROPCTL_COMPLETE": "bash_source"}).stdout


@pytest.mark.slow
def test_generated_files_follow_the_code():
    files = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()
    stale = [path for path, text in files.items() if (ROOT / path).read_text(encoding="utf-8") != text]
    assert not stale, "run `make docs`"
    page = files["docs/reference/python.md"]
    assert all(f"## {name}\n" in page or f"| `{name}` |" in page for name in cropctl.__all__)

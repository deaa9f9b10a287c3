"""Runs every example of the README and the manual, page by page.

- `sh` and `python` blocks are run.
- A block that starts with `# NAME.yaml` or `# NAME.py` is saved under that name, and `make` as the Makefile.
- An `output` block has lines that the block before it prints, in their order. Times and sizes may differ.
- `text` blocks are illustrations. `console` blocks need a server or another program.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.jobs import ON_WINDOWS, ROOT, cli

README = ROOT / "README.md"
REFERENCE = ROOT / "docs/reference/README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TIME_OR_SIZE = re.compile(r"[\d.,]+ (s|kB|MB)\b")
SHELL_OPERATORS = {">", "|", "||", "&&", "do"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def trainer_of(language, code):
    """The training library that a block imports, if any. They are too large to be test dependencies."""
    imported = language == "python" and re.search(r"^(?:from|import) (torch|tensorflow)", code, re.MULTILINE)
    return imported[1] if imported else None


def examples():
    """One case for each page, and one more for each trainer on it, so that a missing one shows as a skip."""
    for page in PAGES:
        blocks = [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] in ("sh", "python")]
        for trainer in dict.fromkeys(trainer_of(*block) for block in blocks):
            yield pytest.param(page, trainer, id=f"{name_of(page)}-{trainer}" if trainer else name_of(page))


def run_program(*words):
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, f"{words[-1]}\n{result.stdout}"
    return result.stdout


def run_script(script, in_process):
    """Returns what the script prints. Running cropctl `in_process` spares each command its start-up."""
    commands = [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]
    is_plain = all(words[0] in ("cropctl", "python") and not SHELL_OPERATORS & {*words} for words in commands)
    if ON_WINDOWS and not is_plain:
        pytest.skip("POSIX only: it needs a POSIX shell")
    if not ON_WINDOWS and not (is_plain and in_process):
        return run_program("sh", "-ec", script)
    printed = ""
    for program, *arguments in commands:
        if program == "cropctl" and in_process:
            printed += cli(*arguments).output
        else:
            printed += run_program(shutil.which(program), *arguments)
    return printed


def check_output(shown, printed):
    lines = iter(TIME_OR_SIZE.sub("N", printed).splitlines())
    for line in TIME_OR_SIZE.sub("N", shown).splitlines():
        assert line in lines, f"the manual shows\n{line}\nbut the command prints\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize(("page", "trainer"), list(examples()))
def test_examples_run(page, trainer, tmp_path, monkeypatch):
    if trainer and not find_spec(trainer):
        pytest.skip(f"the {trainer} examples of {name_of(page)} need `pip install {trainer}`")
    for folder in ("sample_data", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / ".cache"))
    printed = ""
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# (\S+\.(?:yaml|py))\n", code):
            Path(named[1]).write_text(code, "utf-8")
        elif language == "make":
            Path("Makefile").write_text(code, "utf-8")
        elif language == "sh":
            printed = run_script(code, in_process=page != README)
        elif language == "python" and trainer_of(language, code) == trainer:
            printed = run_program(sys.executable, "-c", code)
        elif language == "output":
            check_output(code, printed)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def links_in(page):
    """Yields the file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / (path or page.name)).resolve(), anchor


def anchors_in(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links_in(page):
        assert target.exists()
        assert not anchor or anchor in anchors_in(target), f"{target.name} has no heading #{anchor}"


def test_the_readme_and_the_reference_lead_to_every_page():
    linked = {target for index in (README, REFERENCE) for target, _ in links_in(index)}
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in linked] == []

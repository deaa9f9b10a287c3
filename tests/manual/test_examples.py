"""Runs every example of the README and the manual, page by page.

`sh` and `python` blocks are run. One that starts with `# NAME.yaml` or `# NAME.py` is saved instead, as is
a `make` block. `text` and `console` blocks are output, or need a server or another library.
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

from tests.support.jobs import ON_WINDOWS, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def trainer_of(language, code):
    """The training library that a block imports, if any. They are too large to be test dependencies."""
    imported = language == "python" and re.search(r"^(?:from|import) (torch|tensorflow)", code, re.MULTILINE)
    return imported[1] if imported else None


def commands_in(script):
    """Windows has no `sh`, so there each line is run as it stands, if it is a plain call of cropctl."""
    if not ON_WINDOWS:
        return [["sh", "-ec", script]]
    lines = list(
        filter(None, (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()))
    )
    if any(words[0] != "cropctl" or {">", "|", "||", "&&"} & set(words) for words in lines):
        pytest.skip("POSIX only: it needs a POSIX shell")
    return lines


def examples():
    """One case for each page, and one more for each trainer on it, so that a missing one shows as a skip."""
    for page in PAGES:
        blocks = [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] in ("sh", "python")]
        for trainer in dict.fromkeys(trainer_of(*block) for block in blocks):
            yield pytest.param(page, trainer, id=f"{name_of(page)}-{trainer}" if trainer else name_of(page))


@pytest.mark.slow
@pytest.mark.parametrize(("page", "trainer"), list(examples()))
def test_examples_run(page, trainer, tmp_path):
    if trainer and not find_spec(trainer):
        pytest.skip(f"the {trainer} examples of {name_of(page)} need `pip install {trainer}`")
    for folder in ("sample_data", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / ".cache")}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# (\S+\.(?:yaml|py))\n", code):
            (tmp_path / named[1]).write_text(code, "utf-8")
        elif language == "make":
            (tmp_path / "Makefile").write_text(code, "utf-8")
        elif language == "sh" or (language == "python" and trainer_of(language, code) == trainer):
            for command in commands_in(code) if language == "sh" else [[sys.executable, "-c", code]]:
                result = subprocess.run(
                    command, cwd=tmp_path, env=environment, capture_output=True, text=True
                )
                assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [name for name in map(name_of, PAGES[1:]) if f"({name})" not in readme] == []

"""Runs pytest, with the given arguments, on the newest Python for which all the libraries have wheels.

Interpreters come from PATH, or from conda-forge if micromamba is on PATH. Environments stay in .venv-newest.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(".venv-newest").resolve()
MICROMAMBA = ["micromamba", "create", "--yes", "--override-channels", "--channel=conda-forge"]


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def pythons_on_path() -> dict[int, str]:
    """Returns the working interpreters by minor version. pyenv's shims exist for inactive versions too."""
    found = {minor: shutil.which(f"python3.{minor}") for minor in range(sys.version_info.minor + 1, 40)}
    return {minor: path for minor, path in found.items() if path and attempt(path, "-V").returncode == 0}


def newest_on_conda_forge() -> int:
    """Returns a minor version, or 0 if conda-forge is out of reach."""
    if not shutil.which("micromamba"):
        return 0
    plan = attempt(*MICROMAMBA, "--dry-run", "--json", "--prefix", HOME / "unused", "python")
    if plan.returncode:
        return 0
    (python,) = (
        package for package in json.loads(plan.stdout)["actions"]["LINK"] if package["name"] == "python"
    )
    return int(python["version"].split(".")[1])


def install(minor: int, interpreter: str | None) -> Path | None:
    """Makes or updates an environment, and returns its Python. If that fails, it prints why."""
    prefix = HOME / f"3.{minor}"
    python = prefix / "bin" / "python"
    commands: list[list[str | Path]] = []
    if not python.exists():
        from_conda_forge = [*MICROMAMBA, "--prefix", prefix, f"python=3.{minor}", "pip"]
        commands.append([interpreter, "-m", "venv", prefix] if interpreter else from_conda_forge)
    newest_wheels = ["--upgrade", "--upgrade-strategy=eager", "--only-binary=:all:"]
    commands.append([python, "-m", "pip", "install", *newest_wheels, "--editable", ".[test]"])
    for command in commands:
        if (done := attempt(*command)).returncode:
            print(f"Python 3.{minor} does not install:", *done.stderr.strip().splitlines()[-1:], flush=True)
            return None
    return python


def main() -> int:
    on_path, own = pythons_on_path(), sys.version_info.minor
    for minor in sorted({*on_path, *range(own + 1, newest_on_conda_forge() + 1)}, reverse=True):
        if python := install(minor, on_path.get(minor)):
            print(f"Testing on Python 3.{minor}", flush=True)
            return subprocess.call([python, "-m", "pytest", *sys.argv[1:]])
    print(f"Skipped: no Python newer than 3.{own} installs, from PATH or from conda-forge through micromamba")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""In random arrangements of files, no sequence of commands harms a file that is not cropctl's own."""

import os
import random
import shutil
import stat
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from cropctl.cli import cropctl as commands
from tests.support.jobs import noise, save

SEEDS = range(int(os.environ.get("CROPCTL_ARRANGEMENTS", "60")))
# Few names and few pictures, so that they often meet.
OUTPUTS = ["a", "b", "a/b", "in/out"]
FOLDERS = ["in", "in/sub", "subset", "a", "a/images", "b/images", "a/b/images", "a/train/images"]
NAMES = ["0.png", "1.png", "2.png", "0_y00000_x00000.png"]
OTHER_FILES = ["data.yaml", "labels/0.txt", "manifest/notes.txt", "shard-000000.tar", ".huggingface.yaml"]
STYLES = [
    ["apply", "--encode=keep"],
    ["apply", "--encode=keep", "--shard-size=1"],
    ["apply", "--encode=keep", "--labels=labels"],
    ["apply", "--encode=keep", "--split=train=1"],
    ["apply", "--format=webdataset"],
    ["tile", "--size=8", "--encode=keep"],
    ["untile"],
]
FLAGS = ["--overwrite", "--rebuild", "--on-error=skip"]


def state_of(path):
    """Changes if the file is written to, deleted, or replaced, even by the same bytes."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else Path(path).read_bytes()
        return status.st_ino, status.st_mtime_ns, content
    return None


def all_files():
    """Lists files and links, without following any."""
    paths = []
    for folder, folders, files in os.walk("."):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        paths += [os.path.normpath(f"{folder}/{name}") for name in files + links]
    return sorted(paths)


class Arrangement:
    """A folder in which a user and cropctl take turns. It knows which files are whose."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.made = {}  # by cropctl: the state of each file
        self.edited = set()  # made by cropctl, and since changed by the user
        self.archives, self.jobs, self.history = [], [], []
        Path("labels").mkdir()
        Path("labels/0.txt").write_text("0 0.5 0.5 0.5 0.5\n")
        for _ in range(2):
            self.add_pictures()

    def change(self):
        changes = [
            self.add_pictures,
            self.add_other_file,
            self.copy_folder,
            self.link_files,
            self.link_folder,
            self.pack_folder,
            self.remove_file,
            self.edit_file,
        ]
        change = self.random.choice(changes)
        self.history.append(change.__name__)
        with suppress(OSError, IndexError):  # the name is taken, or there is nothing to choose from
            change()

    def folder_with_pictures(self):
        return self.random.choice([folder for folder in FOLDERS if list(Path(folder).glob("*.png"))])

    def add_pictures(self):
        folder = self.random.choice(FOLDERS)
        for name in self.random.sample(NAMES, 3):
            if not os.path.lexists(f"{folder}/{name}"):
                save(f"{folder}/{name}", noise(8, 8, seed=int(name[0])))

    def add_other_file(self):
        path = Path(self.random.choice(OUTPUTS), self.random.choice(OTHER_FILES))
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x") as file:
            file.write("mine")

    def copy_folder(self):
        self.fill_from_another(shutil.copy2)

    def link_files(self):
        self.fill_from_another(self.random.choice([os.symlink, os.link]))

    def fill_from_another(self, make):
        source, target = self.folder_with_pictures(), Path(self.random.choice(FOLDERS))
        target.mkdir(parents=True, exist_ok=True)
        for path in sorted(Path(source).glob("*.png")):
            # A copy under a name that a receipt still lists could not be told from cropctl's own file.
            is_listed = os.path.relpath((target / path.name).resolve()) in self.made
            if not (os.path.lexists(target / path.name) or is_listed):
                make(path.resolve(), target / path.name)

    def link_folder(self):
        link = Path(self.random.choice(FOLDERS))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(self.folder_with_pictures()).resolve())

    def pack_folder(self):
        pictures = sorted(path.resolve() for path in Path(self.folder_with_pictures()).glob("*.png"))
        name = f"{self.random.choice(['.', 'a'])}/{len(self.archives)}.{self.random.choice(['zip', 'tar'])}"
        with zipfile.ZipFile(name, "x") if name.endswith("zip") else tarfile.open(name, "x") as archive:
            add = archive.write if name.endswith("zip") else archive.add
            for path in pictures:
                add(path, f"images/{path.name}")
        self.archives.append(f"{name}/images")

    def remove_file(self):
        path = self.random.choice([path for path in all_files() if path.endswith((".png", ".jsonl"))])
        os.unlink(path)
        if path in self.made:
            self.edited.add(path)

    def edit_file(self):
        path = self.random.choice([path for path in all_files() if "manifest" not in path])
        before = {own: state_of(own) for own in self.made}  # a link may lead to any of them
        with open(path, "ab" if self.random.random() < 0.5 else "r+b") as file:
            file.write(b"corrected %d" % len(self.history))  # each edit changes the bytes
        self.edited.update(own for own, state in before.items() if state_of(own) != state)

    def command(self):
        """Mostly repeats an earlier job, since harm comes from reruns."""
        if not self.jobs or self.random.random() < 0.3:
            inputs = [folder for folder in FOLDERS + OUTPUTS if list(Path(folder).rglob("*.png"))]
            given = self.random.choice(inputs + self.archives or ["in"])
            self.jobs.append((self.random.choice(STYLES), given, self.random.choice(OUTPUTS)))
        (name, *style), given, output = self.random.choice(self.jobs)
        if self.random.random() < 0.1:
            return ["verify", output, "--repair"]
        flags = [flag for flag in FLAGS if self.random.random() < 0.3]
        return [name, given, "-o", output, *style, "--workers=1", *flags]

    def run(self):
        command = self.command()
        self.history.append(" ".join(command))
        before = {path: state_of(path) for path in all_files()}
        inputs = self.inputs_of(command)
        CliRunner().invoke(commands, command, catch_exceptions=False)
        if "--repair" in command:  # the user gives up the edits, and the next run deletes them
            self.edited -= {path for path in self.edited if self.is_in(path, command[1])}
        for path, state in before.items():
            is_cropctls = path in self.made and (path not in self.edited or "--overwrite" in command)
            if not is_cropctls or path in inputs:
                assert state_of(path) == state, f"{path} was harmed by the last of {self.history}"
        for path in all_files():
            if state_of(path) != before.get(path):
                self.made[path] = state_of(path)
                self.edited.discard(path)
        for path in before.keys() - all_files():
            del self.made[path]

    def is_in(self, path, output):
        folders = [Path(output, name).resolve() for name in ("", "images", "train/images")]
        return any(Path(path).resolve().is_relative_to(folder) for folder in folders)

    def inputs_of(self, command):
        """The files that lie directly in the command's input, or to which links there lead."""
        pictures = [] if command[0] == "verify" else Path(command[1]).glob("*.png")
        return {os.path.relpath(path.resolve()) for path in pictures}


@pytest.mark.posix("it makes links")
@pytest.mark.parametrize("seed", SEEDS)
def test_no_file_that_cropctl_did_not_create_is_changed_or_removed(seed):
    arrangement = Arrangement(seed)
    for _ in range(10):
        for _ in range(arrangement.random.randrange(4)):
            arrangement.change()
        arrangement.run()

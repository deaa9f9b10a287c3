import random

import pytest

from cropctl.core.progress import advance_silently
from cropctl.storage import listing
from cropctl.storage.globs import glob_matcher, glob_of
from cropctl.storage.listing import IgnoredFiles, list_location
from tests.support.photo_sets import write


@pytest.mark.parametrize("path", ["a", "a/b", "{a,b}/b", "*/1*.png", "**/*.txt", "b/**/1*.png"])
def test_a_part_equals_a_listing_of_its_own(tmp_path, monkeypatch, path):
    monkeypatch.setattr(listing, "_ENTRIES_IN_CHUNK", 5)
    rng = random.Random(0)
    folders = ["/".join(rng.choices(["a", "b", "ab"], k=rng.randrange(4))) or "." for _ in range(200)]
    write(tmp_path, {f"{folder}/{rng.randrange(12)}.{rng.choice(['png', 'txt'])}": "x" for folder in folders})
    location = f"{tmp_path.as_posix()}/{path}"
    part = list_location(tmp_path.as_posix(), None, advance_silently).part(location, None)
    own = list_location(location, None, advance_silently)
    assert (sorted(part), part.count, part.where) == (sorted(own), own.count, own.where)


@pytest.mark.parametrize(
    ("paths", "glob"),
    [
        (["train_masks", "validation_masks"], "{train,validation}_masks"),
        (["x/train/a", "x/test/a"], "x/{test,train}/a"),
        (["trainannot", "valannot"], "{train,val}annot"),
        (["a/[1]", "b/[1]"], "{a,b}/[[]1]"),
        (["a,b/x", "c/x"], "*/x"),
        (["a/x", "a/b/x"], "a/**/x"),
    ],
)
def test_a_glob_is_written_for_paths(paths, glob):
    assert glob_of(paths) == glob and all(map(glob_matcher(glob), paths))


@pytest.mark.parametrize(
    ("word", "ignored"),
    [("b/", ["a/b/1.png", "b/1.png"]), ("/b/", ["b/1.png"]), ("*_x.png", ["a/1_x.png"]), ("b", [])],
)
def test_ignored_files(word, ignored):
    assert (
        list(filter(IgnoredFiles([word]).matches, ["a/b/1.png", "b/1.png", "a/1_x.png", "ab/1.png"]))
        == ignored
    )

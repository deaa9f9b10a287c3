import pytest

from cropctl.core import extras
from cropctl.errors import PipelineError
from cropctl.storage import LocalFolder, open_folder
from cropctl.storage.locations import locate, path_within, portable, split_location

pytestmark = pytest.mark.usefixtures("no_waiting")


def test_locations(tmp_path):
    base = tmp_path.as_posix()
    assert locate("a/../b", base) == f"{base}/b"
    assert locate("s3://bucket/a/", base) == "s3://bucket/a"
    assert locate(f"{tmp_path.as_uri()}/a%20b", base) == f"{base}/a b"
    assert isinstance(open_folder(tmp_path.as_uri()), LocalFolder)
    assert split_location("s3://bucket/a/b") == ("s3://bucket/a", "b")
    assert split_location("s3://bucket") == ("s3://bucket", "")
    assert [path_within("s3://b/a", f"s3://b/{inner}") for inner in ("a", "a/c", "ab")] == ["", "c", None]


@pytest.mark.parametrize(
    ("url", "recorded"),
    [
        ("ftp://me:secret@127.0.0.1/a", "ftp://127.0.0.1/a"),
        ("ftp://me:se/cr@t@127.0.0.1/a", "ftp://127.0.0.1/a"),
        ("http://token@127.0.0.1/a?sig=secret", "http://127.0.0.1/a"),
        ("http://127.0.0.1:8080/a@2x.png", "http://127.0.0.1:8080/a@2x.png"),
        ("s3://bucket/day=1/a?.png", "s3://bucket/day=1/a?.png"),
    ],
)
def test_a_recorded_url_has_no_credentials(url, recorded):
    assert portable(url, "/out") == recorded


@pytest.mark.parametrize(
    ("url", "way_out"),
    [
        ("s3://key:very/secret@bucket/a", "AWS_ACCESS_KEY_ID"),
        ("http://127.0.0.1/a.png?sig=secret", "environment"),
        ("nothing://me:secret@place/a", "knows no protocol `nothing`"),
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_secret(url, way_out):
    with pytest.raises(PipelineError, match=way_out) as caught:
        open_folder(url)
    assert "secret" not in str(caught.value)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(PipelineError, match=r'^s3://bucket/a needs .*pip install "\.\[s3\]"'):
        open_folder("s3://bucket/a")

"""Parquet files that are damaged or extreme, as the images and as a table."""

import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cropctl.storage.parquet import ForeignParquet
from tests.damage.valid_inputs import IMAGES, PNG, parquet_of
from tests.support.jobs import records
from tests.support.photo_sets import write


@pytest.fixture(params=["images", "table"])
def refusal(request, capped):
    """Writes a file with these further columns, damages it, and returns the error."""

    def run(columns, damage=bytes, **options):
        rows = len(next(iter(columns.values())))
        if request.param == "images":
            first, arguments, status = {"image": [PNG] + [None] * (rows - 1)}, ["in"], 1
        else:
            first, arguments, status = {"file_name": ["a.png"] * rows}, ["images", "--table=in/d.parquet"], 2
        data = parquet_of(first | columns, store_schema=False, **options)
        write(".", IMAGES | {"in/d.parquet": damage(data)})
        output = capped("apply", *arguments, "-o", "out", status=status)
        assert "d.parquet" in output
        return output

    return run


def test_a_name_that_is_not_utf8(refusal):
    assert "is damaged" in refusal({"weight": [1]}, lambda data: data.replace(b"weight", b"wei\xffht"))


def test_an_inner_name_that_is_not_utf8(refusal):
    assert "is damaged" in refusal({"a": [{"weight": 1}]}, lambda data: data.replace(b"weight", b"wei\xffht"))


def test_two_columns_of_one_name(refusal):
    output = refusal({"weight": [1], "height": [2]}, lambda data: data.replace(b"height", b"weight"))
    assert "has two columns named 'weight'" in output


def test_a_column_with_fewer_rows_than_the_footer_states(refusal):
    def with_one_more_row(data):
        count = b"\x16\x4a"  # Thrift's next field, of 64 bits, is 37
        before, _, after = data.rpartition(count)
        return before + b"\x16\x4c" + after

    assert "does not have the 38 rows" in refusal({"weight": [1] * 37}, with_one_more_row)


@pytest.mark.parametrize(
    "column",
    [pa.array([2**31 - 1], pa.date32()), pa.array([b"\xff"]).view(pa.string())],
    ids=["date", "text"],
)
def test_a_value_that_python_cannot_hold(refusal, column):
    assert "has a value in the column 'odd' that cannot be read" in refusal({"odd": column})


def test_a_deep_column(refusal):
    nested = 1
    for _ in range(70):
        nested = {"a": nested}
    assert "nests deeper than the limit of 64" in refusal({"deep": [nested]})


def test_millions_of_rows_in_a_tiny_file(refusal):
    assert "has 3,000,000 rows, past the limit" in refusal({"empty": pa.nulls(3_000_000)})


def test_one_large_value_that_stands_in_every_row(refusal):
    column = pa.DictionaryArray.from_arrays([0] * 2000, ["a" * 2**20])
    assert "unpacks to more than" in refusal({"note": column}, compression="zstd")


def test_a_categorical_column_counts_only_the_values_of_its_rows():
    names = [f"{number:0200}" for number in range(20_000)]
    data = parquet_of({"note": pa.array(names).dictionary_encode()}, compression="zstd")
    assert [record["note"] for record in ForeignParquet(io.BytesIO(data), "d.parquet").records()] == names


def test_deep_features_and_a_path_that_is_no_text_are_passed_over(capped):
    table = pa.table({"image": [{"bytes": PNG, "path": 7}]}, metadata={"huggingface": "[" * 100_000})
    Path("in").mkdir()
    pq.write_table(table, "in/d.parquet")
    capped("apply", "in", "-o", "out", status=0)
    assert [record["key"] for record in records("out")] == ["d_000000"]


def test_a_page_that_claims_billions_of_values(refusal):
    def with_huge_dictionary(data):
        count = b"\x4c\x15\x4a"  # the header of a dictionary, and its first field: 37 values
        assert data.count(count) == 1
        return data.replace(count, b"\x4c\x15\xfe\xff\xff\xff\x0f")

    assert "is damaged" in refusal({"weight": list(range(37))}, with_huge_dictionary)


def test_a_column_that_is_named_like_a_part_of_another(capped):
    write(".", {"in/d.parquet": parquet_of({"image": [{"bytes": PNG, "path": "a.png"}], "image.bytes": [7]})})
    capped("apply", "in", "-o", "out", status=0)
    assert [(record["key"], record["columns"]) for record in records("out")] == [("a", {"image.bytes": 7})]

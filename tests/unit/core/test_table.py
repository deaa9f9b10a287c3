"""A `Table` and a `Sorter` on disk, against a dict."""

import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropctl.core import table
from cropctl.core.table import Sorter, Table
from cropctl.sources.source import NO_ROW, Row, file_source

KEYS = st.text("ab\0é\udce9\U0001f600", max_size=3)


@given(st.lists(KEYS, max_size=60), st.booleans(), st.lists(KEYS, max_size=30))
def test_it_holds_what_a_dict_does(first, in_order, later):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "IN_MEMORY", 7)
        patch.setattr(table, "BLOCK", 3)
        ours, expected = Table(), {}
        for keys in sorted(first) if in_order else first, later:
            for number, key in enumerate(keys):
                assert ours.get(key) == expected.get(key)
                ours[key] = expected[key] = number
            assert list(ours.items()) == sorted(expected.items())
            assert [ours.get(key) for key in first + later] == [expected.get(key) for key in first + later]


@given(st.lists(KEYS, max_size=60, unique=True))
def test_a_sorter_gives_the_values_in_the_order_of_their_keys(keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "IN_MEMORY", 7)
        patch.setattr(table, "BLOCK", 3)
        sorter = Sorter()
        for key in keys:
            sorter.add(key, {"key": key})
        for _ in range(2):
            assert list(sorter.values()) == [{"key": key} for key in sorted(keys)]


@pytest.mark.parametrize("keys", ["abcdefg", "gfedcba"])
def test_it_stays_open_while_it_is_gone_through(monkeypatch, keys):
    monkeypatch.setattr(table, "IN_MEMORY", 2)
    ours = Table()
    for key in keys:
        ours[key] = key
    values = ours.values()
    del ours
    gc.collect()
    assert "".join(values) == "abcdefg"


def test_a_source_without_a_row_still_has_none_after_it_has_been_on_disk(monkeypatch):
    monkeypatch.setattr(table, "IN_MEMORY", 1)
    sources = Table()
    sources["a"] = file_source("a", ("a.jpg", 1, 1, 1))
    sources["b"] = sources["a"]._replace(row=Row("cat", columns={"age": 3}))
    without, with_row = sources.values()
    assert without.row is NO_ROW
    assert with_row.row == Row("cat", columns={"age": 3})

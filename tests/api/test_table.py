import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from convexlearn import Table

COLUMNS = ["solver", "objective", "raw_gap", "rows"]
TABLE = Table(COLUMNS, [("OSQP", 48.87612345678, 1.234e-7, 1234567), {"solver": "SCS"}], "Title", "Note")


def test_text_is_aligned_with_a_format_for_each_kind_of_number():
    assert str(TABLE) == repr(TABLE)
    assert str(TABLE).splitlines() == [
        "Title",
        "solver   objective  raw_gap     rows",
        "──────  ──────────  ───────  ───────",
        "OSQP    48.8761235  1.2e-07  1234567",
        "SCS              –        –        –",
        "Note",
    ]


def test_formats_flags_and_text_of_several_lines():
    table = Table(["risk", "ok", "why"], [(np.float32(0.25), np.True_, "a\nb")], formats={"risk": ".0%"})
    assert str(table).splitlines()[-1] == " 25%  yes  a b"


def test_rows_columns_and_slices():
    assert len(TABLE) == 2
    assert TABLE[-1] == {"solver": "SCS", "objective": None, "raw_gap": None, "rows": None}
    assert TABLE["solver"] == [row["solver"] for row in TABLE] == ["OSQP", "SCS"]
    np.testing.assert_array_equal(TABLE["raw_gap"], [1.234e-7, np.nan])
    assert TABLE[1:]["solver"] == ["SCS"]


def test_invalid_columns_and_rows_raise():
    with pytest.raises(KeyError, match=r"no column 'gap'.*raw_gap"):
        TABLE["gap"]
    with pytest.raises(KeyError, match="no column 'b'"):
        Table(["a"], [{"b": 1}])
    with pytest.raises(KeyError, match="no column 'b'"):
        Table(["a"], [], formats={"b": "g"})
    with pytest.raises(ValueError, match="2 values for 1 columns"):
        Table(["a"], [(1, 2)])
    with pytest.raises(ValueError, match="must differ"):
        Table(["a", "a"], [])


def test_immutable_and_picklable():
    with pytest.raises(AttributeError):
        TABLE.title = "other"
    assert pickle.loads(pickle.dumps(TABLE)) == TABLE


def test_html_escapes_every_text():
    html = Table(["<b>"], [("<b>",)], "<b>", "<b>")._repr_html_()
    assert "<b>" not in html
    assert html.count("&lt;b&gt;") == 4


def test_to_frame():
    pd.testing.assert_frame_equal(TABLE.to_frame(), pd.DataFrame(list(TABLE)))
    assert TABLE.to_frame().loc[0, "objective"] == 48.87612345678
    assert list(Table(COLUMNS, []).to_frame().columns) == COLUMNS


def test_missing_pandas_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r'pip install "convexlearn\[pandas\]".*pip install "\.\[pandas\]"'):
        TABLE.to_frame()

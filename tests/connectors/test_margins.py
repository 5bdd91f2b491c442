"""Rows of units and of totals, in files that have no time by which to reject them."""

import io

import numpy as np
import pytest

from connectors.decode import formats
from connectors.decode import whole_file as files
from connectors.decode.chunks import FilePosition
from connectors.decode.formats import Input
from connectors.decode.http_body import read_body
from connectors.decode.typed_frames import merged
from connectors.http import Http

SOURCE = Http.model_validate({"type": "http", "fields": {"name": "text", "x": "number"}})
FEW = "name,bad,x\na,true,1.5\nb,false,2\na,false,4\n"
MANY = "name,x\n" + "".join(f"n{n},{n}\n" for n in range(1, 13))


def read(content):
    return read_body(content.encode(), "text/csv", "", SOURCE, now=2e9)


@pytest.mark.parametrize("units", [",,ms", "-,-,毫秒", "[text],0/1,%", "\n,,m/s2"])
def test_a_row_of_units_is_no_event(units):
    batch = read(FEW.replace("\n", f"\n{units}\n", 1))
    assert (batch.frame, batch.rejected, batch.unreadable) == (read(FEW).frame, 1, {})
    assert "it is a row of units" in batch.reasons[0]


@pytest.mark.parametrize(
    "content",
    [
        "name,bad,x\nc,,error\na,true,1\n",
        "name,bad,x\n,true,error\na,true,1\n",
        "name,x\n,error\na,1\n,error\n",
        "name,x\n,error\n",
        "x\nerror\n1\n2\n",
        "name,x\n,error\na,1\nb,2\n",
        "y,x\nNaN,error\n1,1\n2,2\n",
        "name,x\nbase,error\n7b,1\n13b,2\n",
    ],
)
def test_a_first_event_that_failed_is_kept(content):
    batch = read(content)
    assert batch.rejected == 0 and "line 2: `x`: 'error' is no number" in batch.reasons


@pytest.mark.parametrize("first", ["NaN,NaN", ",Timed out", "-,#DIV/0!", ",FAILED", "base,slow"])
def test_a_first_event_with_no_figure_is_not_taken_for_units(first):
    assert read(f"name,x\n{first}\n7b,1\n13b,2\n").rejected == 0


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        (FEW, "Summe,,7.5\n"),
        (FEW, "合計,-,7.5"),
        (FEW, "Итого за март:,,7.51\r\n,,\r\n"),
        (FEW.replace(",", ";").replace(".", ","), "Gesamt;;7,5\n"),
        (MANY, "Totaal,78\n"),
        (MANY, ",78\n"),
        (MANY + "n13,100.25\n", "Kopā,178.25\n"),
        ("name,model,x\na,v2,1\nb,v2,2\n", "Total,v2,3\n"),
        ("name,x\na,1\nb,2\n", "Total,3"),
        ("name,x\na,1\nb,2\n", '"Grand total",1.5\n'),
    ],
)
def test_a_row_of_totals_is_no_event_in_any_language(rows, last):
    batch = read(rows + last)
    assert (batch.frame, batch.rejected) == (read(rows).frame, 1)
    assert batch.reasons == (f"line {len(rows.splitlines()) + 1}: it is a row of totals, not an event",)


@pytest.mark.parametrize(
    ("rows", "first"), [(FEW, "Total,,7.5"), (FEW, ",,ms\n合計,,7.5"), (MANY, "Gesamt,78"), (MANY, ",78")]
)
def test_a_row_of_totals_may_stand_at_the_top(rows, first):
    batch = read(rows.replace("\n", f"\n{first}\n", 1))
    assert batch.frame == read(rows).frame and "it is a row of totals" in batch.reasons[-1]


def test_totals_are_found_above_averages_and_a_note():
    batch = read(MANY + "Summe,78\n\nMittel,6.5\nQuelle: intern,\n")
    assert batch.rejected == 1 and batch.reasons[0].startswith("line 14: it is a row of totals")


@pytest.mark.parametrize(
    "content",
    [
        "name,x\na,1\nb,2\nKopā,3\n",
        FEW + "Mittel,,2.5\n",
        FEW + "Draft,,\n",
        "name,score,x\nok,0.9,9800\nok,0.7,12100\nok,0.8,8250\ntimeout,,30000\n",
        "name,x\n" + "ok,1\n" * 10 + "throttled,10\n",
        MANY + "throttled,78\n",
        "name,x\nadd,1\nmul,1\nsum,0\n",
        "name,x\npartial,3\npartial,4\ntotal,60\n",
        "name,x\nTotal,1.8\nShell,1.9\nAral,1.7\n",
    ],
)
def test_a_first_or_last_row_that_may_be_either_is_kept_and_named(content):
    batch = read(content)
    assert batch.rejected == 0 and "may be a row of totals" in batch.reasons[0]


@pytest.mark.parametrize(
    "content",
    [
        "name,x\nTotal,1\nb,2\nTotal,3\n",
        "name,x\na,1\nTotal,2\nb,4\n",
        'name,x\na,1\nb,2\n"c\nTotal,",4\n',
        FEW + "b,,7.5\n",
        MANY + "n1,78\n",
        MANY + "slow,1e9\n",
    ],
)
def test_an_event_that_resembles_totals_is_kept(content):
    batch = read(content)
    assert (batch.rejected, batch.reasons) == (0, ())


def test_mixed_line_ends_never_make_another_row_pay_for_the_totals():
    batch = read(MANY.replace("n1,1\n", "n1,1\r") + "Total,78\n")
    assert batch.frame["x"].to_pylist()[:12] == list(range(1, 13))


def test_batches_of_counts_with_a_long_tail_keep_their_outliers():
    random = np.random.default_rng(1)
    for _ in range(1500):
        rows = (f"r{n},{x}\n" for n, x in enumerate(np.minimum(random.zipf(2, 13), 16)))
        assert read("name,x\n" + "".join(rows)).rejected == 0


def test_small_batches_of_counts_lose_no_event_to_a_sum_by_chance():
    random = np.random.default_rng(1)
    for size in random.integers(2, 12, 500):
        rows = (f"{chr(97 + n)},{x}\n" for n, x in enumerate(random.geometric(0.5, size) - 1))
        assert read("name,x\n" + "".join(rows)).rejected == 0


@pytest.mark.parametrize(
    ("content", "rows"),
    [("name,x\na,1\nTotal,2\nb,3\nTotal,4\n", [5]), (MANY + "Summe,78\n", [])],
)
def test_a_last_row_that_comes_by_itself_is_held_against_the_rows_that_were_read_before(content, rows):
    *before, _ = content.splitlines(keepends=True)
    file = Input(io.BufferedReader(io.BytesIO(content.encode())), "x.csv")
    (piece,) = file.pieces(SOURCE, FilePosition(len("".join(before)), len(before)), 100)
    assert list(piece.cells().rows) == rows


@pytest.mark.parametrize(
    ("first", "last", "told"),
    [
        ("", "Kopā,2000\n", "line 1002: it may be"),
        ("", "Sum,2000\n", "line 1002: it is"),
        ("Total,2000\n", "", "line 2: it is"),
    ],
)
def test_totals_of_more_rows_than_are_held_at_once_are_named(tmp_path, monkeypatch, first, last, told):
    monkeypatch.setattr(formats, "HEAD", 1000)
    monkeypatch.setattr(files, "CHUNK", 1000)
    (path := tmp_path / "a.csv").write_text("name,x\n" + first + "a,2\n" * 1000 + last)
    (reason,) = merged(list(files.read_file(path, SOURCE))).reasons
    assert reason.startswith(f"{told} a row of totals")

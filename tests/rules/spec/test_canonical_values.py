"""One spelling for a value, whichever format, rule or request names it."""

import json
import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.decode import cell_conversion
from connectors.decode.whole_file import read_file
from rules.core.errors import InputError
from rules.model.slice_numbering import Slices
from rules.spec.canonical_values import MAX_VALUE, MISSING_TEXT, slice_value, spell
from rules.spec.source_schema import Field
from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.engine import pipeline, play

LABELS = {"fields": {"pred": "text", "y": "text"}}
ACCURACY = {"mean": "pred == y", "at_least": 0.9}


@pytest.mark.parametrize(
    ("spelling", "values", "spelt"),
    [
        ("text", [1, 1.0, "1", "1.0", "1.00", " 1\n"], "1"),
        ("text", [0, -0.0, "0.0"], "0"),
        ("text", [100_000, "1e+05", "100000.0"], "100000"),
        ("text", [1e-05, "0.00001", "1E-05", "1e-5"], "0.00001"),
        ("text", [True, "true", "True", "TRUE"], "true"),
        ("text", ["North Side", "North\u00a0Side", "\ufeffNorth\u202fSide\u200b"], "North Side"),
        ("text", ["é", "e\u0301"], "é"),
        ("text", [None, "", " ", math.nan, "NaN", "None", "NULL", "<NA>", "#N/A", "\\N"], ""),
        ("version", ["v7", "v7\n", " v7", "v7\u00a0", "v7\0\0"], "v7"),
        ("version", [1.0, "1.0"], "1.0"),
        ("bool", [True, "TRUE", "yes", 1, "1.0"], "true"),
        ("number", [5, 5.0, "5.00", "5e0", " 5"], "5"),
        ("number", [None, "NA", "nan"], ""),
    ],
)
def test_these_are_one_value(spelling, values, spelt):
    assert {spell(value, spelling) for value in values} == {spelt}


@pytest.mark.parametrize(
    "value", ["1.10", "1.1", "007", "007.0", "1e5", "1.0.0", "NA", "none", "Nan", "Null"]
)
def test_other_text_stays_as_it_is(value):
    assert spell(value, "text") == value


@pytest.mark.parametrize(("spelling", "cause"), [("bool", "is not a bool"), ("number", "is not a number")])
def test_a_value_that_its_field_cannot_hold_is_refused(spelling, cause):
    with pytest.raises(InputError, match=cause):
        spell("maybe", spelling)


PIECES = [*"0115.-+eE x\n\0\u00a0\u200b\u0301", "True", "FALSE", ".0", "e+05", *sorted(MISSING_TEXT)]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXTS, st.sampled_from(["text", "version"]), st.sampled_from(["x", "7", "a.b"]), st.integers(0, 20))
def test_a_column_is_spelt_as_its_cells_are_and_spelling_twice_changes_nothing(cell, spelling, other, at):
    column = [other] * at + [cell] + [other] * (20 - at)
    read = cell_conversion.texts(pa.array(["skipped.", *column])[1:], spelling).values.to_pylist()
    assert read == [spell(value, spelling) or None for value in column]
    assert spell(spell(cell, spelling), spelling) == spell(cell, spelling)
    long = slice_value("x" * (MAX_VALUE - 1) + cell, spelling)
    assert len(long) <= MAX_VALUE + 17 and slice_value(long, spelling) == long


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.decimal128(5, 2), "csv", "commas", "jsonl"])
def test_whole_numbers_in_a_column_with_a_gap_match_integers(tmp_path, kind):
    pred, y = [0, 1, 2] * 100, [0.0, 1.0, 2.0] * 70 + [None] * 90
    path = tmp_path / "events"
    if kind == "csv":
        rows = (f"{a},{'' if b is None else b}\n" for a, b in zip(pred, y, strict=True))
        path.write_text("pred,y\n" + "".join(rows))
    elif kind == "commas":
        rows = (f"{a};{'' if b is None else b}\n" for a, b in zip(pred, y, strict=True))
        path.write_text("pred;y\n" + "".join(rows).replace(".", ","))
    elif kind == "jsonl":
        rows = ({"pred": a, "y": math.nan if b is None else b} for a, b in zip(pred, y, strict=True))
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        pyarrow.parquet.write_table(pa.table({"pred": pred, "y": pa.array(y).cast(kind)}), path)
    (batch,) = read_file(path, pipeline(LABELS).source)
    (status,) = play(LABELS, ACCURACY, batch).status()
    assert (status.estimate, status.n) == (1, 210) and status.verdict != "violated"


def test_stored_fractions_are_spelt_as_a_csv_file_has_them():
    assert cell_conversion.texts(pa.array([0.1], pa.float32())).values.to_pylist() == ["0.1"]
    assert cell_conversion.texts(pa.array([Decimal("1E+2")])).values.to_pylist() == ["100"]


@pytest.mark.parametrize(
    ("expression", "estimate", "n"),
    [
        ("y == '1'", 1 / 3, 3),
        ("y == '1.0'", 1 / 3, 3),
        ("'1.0' != y", 2 / 3, 3),
        ("y in ['1.0', 'True']", 2 / 3, 3),
        ("y == 'None'", 1 / 3, 3),
        ("y == pred", 1, 2),
        ("y != pred", 0, 2),
        ("y in [pred]", 1, 2),
        ("y <= pred", 1, 2),
    ],
)
def test_a_literal_matches_either_spelling_and_an_absent_field_matches_no_other(expression, estimate, n):
    rows = [{"pred": 1, "y": "1.0"}, {"pred": True, "y": "TRUE"}, {"pred": None, "y": None}]
    (status,) = play(LABELS, {"mean": expression, "at_least": 0.9}, rows).status()
    assert (status.estimate, status.n) == (pytest.approx(estimate), n)


@pytest.mark.parametrize("count", [1, 25])
@pytest.mark.parametrize(("kind", "value"), [("number", "0.5"), ("bool", "true"), ("text", "NA")])
@pytest.mark.parametrize("missing", ["NaN", "nan", math.nan, "None", "NULL", "<NA>", "#N/A", "\\N"])
def test_what_tools_write_for_missing_is_null(kind, value, missing, count):
    rows = [{"x": x} for x in (value, value, "", missing)] * count
    played = play({"fields": {"x": kind}}, {"mean": "x is null", "at_most": 0.9}, rows)
    assert played.status()[0].estimate == 0.5 and "unreadable" not in played.counts()


def test_a_value_that_cannot_be_read_is_not_null():
    played = play({"fields": {"x": "number"}}, {"mean": "x is null", "at_most": 0.9}, [{"x": "error"}])
    assert played.status()[0].estimate == 0 and played.counts()["unreadable"] == {"x": 1}


def test_nan_in_an_events_own_row_is_no_label():
    truth = {"fields": {"bad": "number"}, "sampling": "outcome", "within": "1m", "otherwise": {"bad": 0}}
    rows = [{"id": n, "ts": 1e9 + n, "bad": 1.0 if n % 4 == 0 else math.nan} for n in range(100)]
    source = {"id": "id", "time": "ts", "truth": truth}
    (status,) = play(source, {"mean": "bad > 0", "at_most": 0.9}, rows, until=1e9 + 600).status()
    assert (status.estimate, status.n) == (0.25, 100)


def test_groups_and_a_baseline_match_in_any_spelling():
    rows = [{"arm": arm, "bad": arm == "North\u00a0Side"} for arm in (1, "1.0", "North\u00a0Side", "3")] * 5
    gap = {"of": "bad", "across": "arm", "baseline": "1.0", "groups": [1, " North Side"]}
    (status,) = play({"fields": {"arm": "text", "bad": "bool"}}, {"gap": gap, "at_most": 0.5}, rows).status()
    assert (status.slice, status.estimate) == ({"arm": "North Side"}, 1)


def test_a_version_keeps_its_spelling():
    source = {"version": "model", "fields": {"model": "text", "bad": "bool"}}
    rows = [{"model": model, "bad": False} for model in ("1.0", "1", " 1.0\n", "1.10", "1.1")]
    statuses = play(source, {"mean": "bad", "at_most": 0.5}, rows).status()
    assert {one.slice["model"]: one.n for one in statuses} == {"1": 1, "1.0": 2, "1.1": 1, "1.10": 1}
    for literal, n in (("1.0", 2), ("1", 1)):
        (status,) = play(
            source, {"mean": "bad", "at_most": 0.5, "where": f"model == '{literal}'"}, rows
        ).status()
        assert (status.slice, status.n) == ({"model": literal}, n)
    statuses = play(source, {"mean": "model in ['1.0']", "at_most": 0.5}, rows).status()
    assert [one.slice["model"] for one in statuses if one.estimate] == ["1.0"]


@pytest.mark.slow
def test_every_route_finds_a_slice_in_the_spelling_of_its_events(tmp_path):
    file = rules({}, switch={"by": ["model", "region"]}, evaluate_every="100ms")
    act, odd = {"name": "ada", "reason": "why"}, {"model": " 7.0\n", "region": "1.0"}
    with daemon(tmp_path, file, in_process=True) as d:

        def allowed(**slice):
            flag = d.http.post("/ofrep/v1/evaluate/flags/serving", json={"context": slice}).json()
            status = d.http.get("/v1/switches/serving/allow", params=slice).status_code
            assert (status, flag["value"]) in ((200, True), (403, False))
            return flag["value"]

        d.post("chat", events(2000, False, **odd))
        assert d.judged()["constraints"][0]["slice"] == {"model": "7.0", "region": "1"}
        assert d.get("/v1/gate", **odd)["verdict"] == "holds"
        pairs = [f"{name}={value}" for name, value in odd.items()]
        assert d.get("/v1/history", constraint="harm", slice=pairs)["slice"] == {
            "model": "7.0",
            "region": "1",
        }
        silence = d.http.post("/v1/silences", json=act | {"constraint": None, "slice": odd, "duration": "1h"})
        assert silence.json()["slice"] == {"model": "7.0", "region": "1"}

        d.http.post("/v1/switches/serving/engage", json=act | {"slice": odd}).raise_for_status()
        assert not allowed(**odd) and not allowed(model=7.0, region=1) and allowed(model=7, region=1)
        other = {"model": "7.0\u00a0", "region": "1.00"}
        d.http.post("/v1/switches/serving/release", json=act | {"slice": other}).raise_for_status()
        assert allowed(**odd)


@given(st.floats(allow_nan=False) | st.sampled_from([1e-7, 1e-6, 999999999.5, 1e9, 1e10, 1.5e10, 100.0]))
def test_one_number_is_spelt_as_arrow_spells_a_column(number):
    assert spell(number, "number") == pa.scalar(number + 0.0).cast(pa.string()).as_py()


LONG = "x" * MAX_VALUE


@pytest.mark.slow
def test_values_that_differ_after_500_characters_are_killed_apart(tmp_path):
    with daemon(tmp_path, rules({})) as d:

        def allowed():
            asked = ({"model": LONG + end} for end in "ab")
            return [d.http.get("/v1/switches/serving/allow", params=one).is_success for one in asked]

        def act(act, model):
            body = {"slice": {"model": model}, "name": "ada", "reason": "a drill"}
            d.http.post(f"/v1/switches/serving/{act}", json=body).raise_for_status()

        act("engage", LONG + "a")
        assert allowed() == [False, True]
        act("release", LONG + "a")
        act("engage", LONG)  # as format 1 stored the kill of either
        assert allowed() == [False, False]
        act("release", LONG + "b")
        assert allowed() == [True, True]


def test_long_values_have_a_series_each_unless_format_1_stored_one_for_them():
    def series(*values):
        return slices.assign(pa.table({"model": [*values]})).tolist()

    slices = Slices({"model": Field(type="text")}, most=10, timed=True)
    assert series(LONG + "a", LONG + "b", "y" * MAX_VALUE) == [0, 1, 2]
    assert series(LONG + "b", "y" * 600) == [1, 2]
    assert slices.values(1) == {"model": slice_value(LONG + "b", "text")}

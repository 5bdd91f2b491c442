import math
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from connectors.decode.typed_frames import merged, typed, typed_records
from connectors.file.settings import File
from connectors.http_push import Http
from rules.core.errors import InputError
from rules.core.frame import ID, LABEL_TIME, REF, STEP, TIME

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


def source(**keys):
    return Http.model_validate({"type": "http", **keys})


def column(values, kind, **keys):
    batch = typed_records([{"x": value} for value in values], source(fields={"x": kind}, **keys))
    return batch.frame["x"].to_pylist(), batch


def times(values, now=None, **keys):
    return typed_records([{"t": value} for value in values], source(time="t", **keys), now=now)


def test_a_null_is_absent_and_a_word_is_unreadable_and_neither_is_zero():
    values, batch = column([0.9, 0.9, None, "error"], "number")
    assert values[:3] == [0.9, 0.9, None] and math.isnan(values[3])
    assert (batch.rejected, batch.unreadable) == (0, {"x": 1})
    assert batch.reasons == ("row 4: `x`: 'error' is no number",)


def test_values_out_of_range_are_kept_for_the_constraint_to_report():
    assert column([90, -0.1, math.inf, "Infinity"], {"type": "number", "range": [0, 1]})[0] == [
        90, -0.1, math.inf, math.inf,
    ]  # fmt: skip


def test_bools_are_read_however_they_are_spelt():
    assert column([True, 1, "1", "False", 0], "bool")[0] == [1, 1, 1, 0, 0]
    assert column(["TRUE", " yes", "N", "1.0", 0.0, "", "NA"], "bool")[0] == [1, 1, 0, 1, 0, None, None]
    assert column([2, 0.5, "maybe"], "bool")[1].unreadable == {"x": 3}


@pytest.mark.parametrize("odd", ["1", "2", "/", "y", "", "10", None])
def test_a_long_column_of_zeros_and_ones_is_read_as_its_cells_would_be(odd):
    values, batch = column(["0", "1"] * 200 + [odd], "bool")
    alone, single = column([odd], "bool")
    assert repr(values) == repr([0.0, 1.0] * 200 + alone) and batch.unreadable == single.unreadable


def test_null_and_empty_text_are_one_absent_value_and_other_text_stays_as_spelt():
    values, _ = column(["a", " a ", None, "", "007", "1.10", "NA", 17, True, math.nan], "text")
    assert values == ["a", "a", None, None, "007", "1.10", "NA", "17", "true", None]


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("0,5", None, 0.5),
        ("0,125", None, 0.125),
        ("1234,567", None, 1234.567),
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1,234,567", None, 1234567),
        ("1\u202f234", None, 1234),
        ("\u22121,5E-3", None, -0.0015),
        ("7%", None, 0.07),
        ("1'234.5", None, 1234.5),
        ("\uff10\uff0e\uff18", None, 0.8),
        ("1.234", None, 1.234),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1.234", ",", 1234),
    ],
)
@pytest.mark.parametrize("copies", [1, 20])
def test_numbers_are_read_as_people_write_them(text, decimal, value, copies):
    assert column([text] * copies, "number", decimal=decimal)[0] == [value] * copies


@pytest.mark.parametrize("text", ["1,2,3", "12 5", "1.234 567", "10\u00b2", "5 ms", "%"])
def test_what_only_resembles_a_number_is_unusable(text):
    assert column([text] * 20, "number")[1].unreadable == {"x": 20}


def test_an_ambiguous_number_names_the_setting_that_settles_it():
    values, batch = column(["1,234"], "number")
    assert math.isnan(values[0]) and "`decimal:" in batch.reasons[0]


def test_a_json_number_is_not_touched_by_the_decimal_setting():
    assert column([1.234, "1.234"], "number", decimal=",")[0] == [1.234, 1234]


def test_an_id_has_one_hash_for_ever_whatever_its_type():
    columns = [[17], [17.0], ["17"], ["17.0"], [" 17"], [Decimal(17)], pa.array([17], pa.uint8())]
    hashes = {typed(pa.table({"id": cells}), source(id="id")).frame[ID][0].as_py() for cells in columns}
    assert hashes == {11694473104765870811}


def test_ids_that_differ_only_in_spelling_or_in_their_last_digit_stay_apart():
    ids = ["007", "7", "1.10", "1.1", 2**63 + 1, 2**63 + 2, 2**100, 2**100 + 1, uuid.UUID(int=1)]
    frame = typed_records([{"id": one} for one in ids], source(id="id")).frame
    assert frame[REF].to_pylist() == list(map(str, ids))
    assert len(set(frame[ID].to_pylist())) == len(ids)


@pytest.mark.parametrize("bad", [None, "", " ", math.nan, 1e18, "1.23457E+18", "x" * 1025, [1], {"a": 1}])
@pytest.mark.parametrize("others", [1, 50])
def test_a_row_without_a_usable_id_is_rejected(bad, others):
    batch = typed_records([{"id": bad}] + [{"id": f"a{n}"} for n in range(others)], source(id="id"))
    assert (batch.rejected, len(batch.frame)) == (1, others)
    assert batch.reasons[0].startswith("row 1: `id`")


def test_the_parts_of_a_compound_id_do_not_run_together():
    pairs = [("ab", "c"), ("a", "bc"), ("a|b", "c"), ("a", "b|c"), ("a\\", "b|c"), ("a|b\\", "c")]
    frame = typed_records([{"a": a, "b": b} for a, b in pairs], source(id=["a", "b"])).frame
    assert len(set(frame[ID].to_pylist())) == len(pairs) and frame[REF][0].as_py() == "ab|c"


@pytest.mark.parametrize(
    "spelt",
    [
        "2026-03-01T12:00:00Z",
        "2026-03-01 14:00:00+02:00",
        "2026-03-01T06:30:00-0530",
        "2026-03-01 12:00",
        "2026-03-01 12:00:00 UTC",
        "2026-03-01 12:00:00,000",
        "2026/03/01 12:00:00",
        "2026/3/1 12:00 PM",
        "20260301T120000Z",
        "Sun, 01 Mar 2026 12:00:00 GMT",
        "March 1, 2026 2:00 PM GMT+0200",
        "March 1, 2026 12:00:00.000 a.m. -12:00",
        "Sun Mar  1 12:00:00 2026",
        "01-MAR-2026 12:00",
        datetime(2026, 3, 1, 12),
        NOON,
        str(NOON),
        int(NOON) * 10**3,
        int(NOON) * 10**6,
        str(int(NOON) * 10**9),
    ],
)
@pytest.mark.parametrize("copies", [1, 20])
def test_times_that_can_be_read_only_one_way_need_no_setting(spelt, copies):
    assert times([spelt] * copies).frame[TIME].to_pylist() == [NOON] * copies


@pytest.mark.parametrize(
    ("spelt", "cause"),
    [
        ("01-09-2018", '"%d-%m-%Y" or "%m-%d-%Y"'),
        ("13/09/2018 10:00", "`time_format`"),
        (20180901, "%Y%m%d"),
        ("20180901120000", "`time_format`"),
        ("2026-02-30T00:00:00Z", "is no time"),
        ("2026/13/01", "is no time"),
        ("March 2026", "is no time"),
        ("1 March 2026 24:30", "is no time"),
        ("1 March 2026 13:00 AM", "is no time"),
        ("2026-03-01 12:00 CST", "is no time"),
        ("0001-01-01T00:00:00Z", "between 1970"),
        ("9999/12/31 23:59:59.9999999", "between 1970"),
        (-1, "between 1970"),
        (math.inf, "between 1970"),
        (True, "is no time"),
        (None, "is missing"),
    ],
)
def test_a_time_that_is_ambiguous_or_wrong_is_rejected_with_its_cause(spelt, cause):
    batch = times([spelt])
    assert (batch.rejected, len(batch.frame)) == (1, 0) and cause in batch.reasons[0]


def test_time_format_and_timezone_settle_a_time():
    assert (
        times(["01-03-2026 13"], time_format="%d-%m-%Y %H", timezone="Europe/Berlin").frame[TIME][0].as_py()
        == NOON
    )
    assert times([20180901], time_format="epoch_ms").frame[TIME][0].as_py() == 20180.901
    assert times([20260301], time_format="%Y%m%d").frame[TIME][0].as_py() == NOON - 12 * 3600


@pytest.mark.parametrize(
    "pattern", ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S.%f %p", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%d"]
)
def test_a_long_column_with_a_time_format_is_read_like_a_short_one(monkeypatch, pattern):
    moments = [datetime.fromtimestamp(NOON + n * 1e6 / 3, timezone(timedelta(hours=n))) for n in range(20)]
    spelt = [when.strftime(pattern) for when in moments]
    spelt += [
        "now",
        "NaT",
        None,
        "2026-03-01T12:00:00Z",
        "30.02.2026 12:00:00",
        "20260230",
        "1.3.2026 9:05:00",
    ]
    short = times(spelt, time_format=pattern, timezone="Europe/Berlin")
    monkeypatch.setattr("connectors.decode.time_column.MANY", 1)
    assert times(spelt, time_format=pattern, timezone="Europe/Berlin") == short and len(short.frame) > 20


def test_only_so_many_different_days_are_worked_out_without_a_time_format(monkeypatch):
    monkeypatch.setattr("connectors.decode.written_dates.MAX_DAYS", 2)
    batch = times([f"{day} Mar 2026 12:{minute:02}" for day in (1, 2, 3) for minute in range(60)])
    assert batch.frame[TIME].to_pylist() == [NOON + d * 86400 + m * 60 for d in (0, 1) for m in range(60)]
    assert "set `time_format`" in batch.details["unclear"]


def test_accents_are_one_text_whether_they_are_composed_or_not():
    assert set(column(["Z\u00fcrich", "Zu\u0308rich"] * 10, "text")[0]) == {"Z\u00fcrich"}


def test_stored_timestamps_and_dates_are_read_in_the_sources_zone_unless_they_have_their_own():
    berlin = source(time="t", timezone="Europe/Berlin")
    cells = [[datetime(2026, 3, 1, 13)], [datetime(2026, 3, 1, 12, tzinfo=UTC)], [date(2026, 3, 1)]]
    found = [typed(pa.table({"t": one}), berlin).frame[TIME][0].as_py() for one in cells]
    assert found == [NOON, NOON, NOON - 13 * 3600]


def test_the_daemon_rejects_a_time_from_the_future_and_a_replay_does_not():
    stamps = [NOON + 299, NOON + 365 * 86400]
    batch = times(stamps, now=NOON)
    assert batch.frame[TIME].to_pylist() == stamps[:1] and "365d in the future" in batch.reasons[0]
    assert times(stamps).rejected == 0


def test_a_step_must_be_a_finite_number():
    batch = typed_records([{"s": s} for s in (1, "2", "x", math.inf, None)], source(step="s"))
    assert (batch.frame[STEP].to_pylist(), batch.rejected) == ([1, 2], 3)


@pytest.mark.parametrize(
    "keys", [{"timezone": "Mars/Base"}, {"time_format": "%Q"}, {"time_format": "dd-MM-yyyy"}]
)
def test_a_wrong_zone_or_time_format_is_found_when_the_file_is_loaded(keys):
    with pytest.raises(ValidationError, match="is not a time"):
        source(**keys)


def test_start_is_an_end_a_duration_or_a_time():
    def start(value):
        return File.model_validate({"type": "file", "path": "x", "start": value}).start_time(NOON)

    assert [start(v) for v in (None, "beginning", "end", "1h")] == [None, -math.inf, NOON, NOON - 3600]
    assert start("2026-03-01T13:00+01:00") == NOON and start(date(2026, 3, 1)) == NOON - 12 * 3600
    with pytest.raises(ValidationError, match="is no start"):
        start("yesterday")


def test_a_path_reaches_into_objects_lists_structs_and_keys_with_dots():
    nested = source(fields={"x": {"type": "number", "from": "a.b.c"}})
    records = [{"a": {"b": {"c": 1}}}, {"a.b.c": 2}, {"a": {"b.c": 3}}, {"a.b": {"c": 4}}, {"a": 5}, {}]
    assert typed_records(records, nested).frame["x"].to_pylist() == [1, 2, 3, 4, None, None]
    assert typed(pa.Table.from_pylist([records[0], {"a": None}]), nested).frame["x"].to_pylist() == [1, None]
    listed = source(fields={"x": {"type": "text", "from": "choices.0.reason"}})
    record = {"choices": [{"reason": "stop"}]}
    assert typed_records([record], listed).frame["x"].to_pylist() == ["stop"]
    assert typed(pa.Table.from_pylist([record]), listed).frame["x"].to_pylist() == ["stop"]


def test_stored_floats_and_decimals_equal_the_number_that_was_meant():
    for cells in (
        pa.array([0.1], pa.float32()),
        pa.array([Decimal("0.1")]),
        pa.array(["0.1"]).dictionary_encode(),
    ):
        assert typed(pa.table({"x": cells}), source(fields={"x": "number"})).frame["x"].to_pylist() == [0.1]


def test_repeated_columns_must_agree_or_be_chosen_by_place():
    def read(first, second, name="x"):
        table = pa.table([[first], [second]], names=["x", "x"])
        return typed(table, source(fields={"x": {"type": "number", "from": name}})).frame["x"][0].as_py()

    assert (read(1, 1), read(1, 2, "x#1"), read(1, 2, "x#2")) == (1, 1, 2)
    with pytest.raises(InputError, match='from: "x#1"'):
        read(1, 2)


def test_nothing_undeclared_reaches_the_frame_or_a_reason():
    records = [{"id": 1, "x": {"email": "secret"}, "y": ["secret"], "z": "secret"}, "secret", ["secret"]]
    batch = typed_records(records, source(id="id", fields={"x": "number", "y": "text"}), first_row=5)
    assert "secret" not in repr((batch.reasons, batch.details, batch.frame.to_pylist()))
    assert (batch.rejected, batch.unreadable) == (2, {"x": 1, "y": 1})
    assert batch.reasons[0] == "row 6: it is not a JSON object"


def test_reasons_are_few_short_and_free_of_control_characters():
    batch = times(["\x1b[2J" + "x" * 5000] * 1000)
    assert batch.rejected == 1000 and len(batch.reasons) == 10
    assert all(len(reason) < 200 and reason.isprintable() for reason in batch.reasons)


def test_truth_in_the_events_own_row_brings_its_time_and_a_label_may_be_null():
    chat = source(id="id", truth={"fields": {"bad": "bool"}, "sampling": "random", "time": "at"})
    records = [{"id": 1, "bad": True, "at": NOON}, {"id": 2}, {"id": 3, "at": -5}]
    frame = typed_records(records, chat).frame
    assert frame["bad"].to_pylist() == [1, None, None]
    np.testing.assert_equal(frame[LABEL_TIME].to_pylist(), [NOON, np.nan, np.nan])
    assert LABEL_TIME not in typed_records([{"id": 1}], chat).frame.column_names
    labels = typed_records([{"id": 1, "bad": "", "at": NOON}], chat.labels()).frame
    assert (labels["bad"].to_pylist(), labels[TIME].to_pylist()) == ([None], [NOON])


def test_an_empty_batch_has_every_column_and_events_without_fields_still_count():
    full = source(id="id", time="t", fields={"a": "number", "b": "bool", "c": "text"})
    assert typed_records([], full).frame.schema == typed_records([{"id": 1, "t": 1}], full).frame.schema
    assert len(typed_records([{}, {}], source()).frame) == 2


STAMPS = st.builds(
    lambda when, form: form.format(when),
    st.datetimes(datetime(1960, 1, 1), datetime(2210, 1, 1))
    | st.sampled_from([datetime(2026, 3, 29, 2, 30), datetime(2026, 10, 25, 2, 30), datetime(2038, 7, 1)]),
    st.sampled_from(
        [
            *("{}", "{}Z", "{:%Y-%m-%dT%H:%M:%S}+02:00", "{:%Y-%m-%d}", "{:%Y/%m/%d %H:%M:%S,%f}"),
            *("{:%d %b %Y %H:%M:%S.%f}", "{:%B %d, %Y %I:%M:%S %p -0530}"),
        ]
    ),
)
NUMERALS = st.lists(st.sampled_from(["1", "0", "234", "234", "e2", *".,.,%-' \u202f"]), max_size=5).map(
    "".join
)
CELLS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.floats().map(str)
    | st.text("0123456789.,-+eE% N", max_size=8)
    | st.text(max_size=4)
    | STAMPS
)


@pytest.mark.slow
@given(
    st.sampled_from([CELLS, STAMPS, NUMERALS, st.floats(), st.text("017.,+ Na", max_size=5)]).flatmap(
        lambda cells: st.lists(cells, min_size=10, max_size=20)
    ),
    st.sampled_from([None, ".", ","]),
)
@pytest.mark.parametrize(
    "keys",
    [
        {"id": "x"},
        {"time": "x", "timezone": "Europe/Berlin"},
        {"fields": {"x": "number"}},
        {"fields": {"x": "bool"}},
        {"fields": {"x": "text"}},
    ],
)
def test_a_cell_is_read_the_same_whichever_rows_share_its_batch(keys, values, decimal):
    declared, records = source(**keys, decimal=decimal), [{"x": value} for value in values]
    together = typed_records(records, declared)
    apart = merged([typed_records([record], declared) for record in records])
    assert repr(together.frame.to_pylist()) == repr(apart.frame.to_pylist())
    assert (together.rejected, together.unreadable) == (apart.rejected, apart.unreadable)

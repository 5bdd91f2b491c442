"""Files as people save them, read as files and as request bodies."""

import csv
import gzip
import io
import json
import math
import os
import random
import threading
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.decode import chunks, http_body, json_array_splitting, json_rows, whole_file
from connectors.decode.chunks import FilePosition
from connectors.decode.http_body import MAX_BODY, TooLarge, UnsupportedType, read_body
from connectors.decode.input_file import InputFile
from connectors.decode.typed_frames import merged, typed_cells, typed_records
from connectors.decode.whole_file import read_file
from connectors.http_push import Http
from rules.core.errors import InputError
from rules.core.frame import REF, STEP, TIME
from tests.support.datasets import dataset

SOURCE = Http.model_validate(
    {
        "type": "http",
        "id": "id",
        "time": "ts",
        "fields": {"my_score": "number", "bad": "bool", "city": "text"},
    }
)
RECORDS = [
    {"id": "007", "ts": "2026-03-01T12:00:00Z", "my_score": 0.5, "bad": True, "city": "Zürich", "more": "x"},
    {"id": "008", "ts": "2026-03-01T12:00:01Z", "my_score": 1.125, "bad": False, "city": "Oslo", "more": "y"},
]
CSV = (
    "id,ts,my_score,bad,city,more\n"
    "007,2026-03-01T12:00:00Z,0.5,true,Zürich,x\n"
    "008,2026-03-01T12:00:01Z,1.125,false,Oslo,y\n"
)
HEADER, FIRST, SECOND = CSV.splitlines(keepends=True)
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
CLEAN = typed_records(RECORDS, SOURCE).frame


def post(body, kind="application/json", encoding="", source=SOURCE):
    return read_body(body if isinstance(body, bytes) else body.encode(), kind, encoding, source, now=2e9)


@pytest.fixture
def saved(tmp_path):
    def read(content, source=SOURCE):
        (tmp_path / "events").write_bytes(content if isinstance(content, bytes) else content.encode())
        return merged(list(read_file(tmp_path / "events", source)))

    return read


@pytest.fixture(params=["file", "body"])
def read(request, saved):
    return saved if request.param == "file" else lambda body, source=SOURCE: post(body, "", source=source)


VARIANTS = {
    "plain": CSV,
    "byte order mark": "\ufeff" + CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CSV.replace("0.5", '"0,5"').replace("1.125", '"1,125"'),
    "Windows line ends": CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "empty rows": f"\n{HEADER}\n,,,,,\n{FIRST}  \n{SECOND},,,,,\n",
    "a title": "sep=,\nScores by city,,,,,\ncity\n\n" + CSV,
    "the header's case and spaces": " ID ,TS,My Score,Bad, City,More\n" + FIRST + SECOND,
    "a heading that wraps": CSV.replace("my_score", '"my\nscore"'),
    "spaces after commas": CSV.replace("Oslo", '"Oslo"').replace(",", ", "),
    "a repeated column": CSV.replace("more", "city").replace(",x", ",Zürich").replace(",y", ",Oslo"),
    "two files joined": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "trailing commas": HEADER + FIRST.replace("\n", ",\n") + SECOND,
    "TRUE and no": CSV.replace("true", "TRUE").replace("false", "no"),
    "epoch numbers": CSV.replace(RECORDS[0]["ts"], "1772366400").replace(RECORDS[1]["ts"], "1772366401000"),
    "an offset": CSV.replace("12:00:00Z", "14:00:00+02:00"),
    "quotes and line ends in a cell": CSV.replace(",x", ',"a ""b"",\nc"').replace(",y", ',5" disk'),
    "gzip": gzip.compress(CSV.encode()),
    "JSON Lines": JSONL,
    "JSON Lines from Windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "JSON Lines with other keys": JSONL.replace("my_score", "myScore", 1),
    "JSON Lines with commas": JSONL.replace("\n", ",\n"),
    "JSON Lines in gzip": gzip.compress(JSONL.encode()),
    "an array": json.dumps(RECORDS),
    "an indented array": "\ufeff" + json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_an_ordinary_variation_gives_the_clean_result(read, name):
    batch = read(VARIANTS[name])
    assert batch.frame == CLEAN
    assert (batch.rejected, batch.reasons) == (0, ())


def test_parquet_and_objects_that_follow_each_other_are_read_from_files(saved):
    pq.write_table(pa.Table.from_pylist(RECORDS), parquet := io.BytesIO())
    assert saved(parquet.getvalue()).frame == CLEAN
    assert saved("\n".join(json.dumps(record, indent=1) for record in RECORDS)).frame == CLEAN


def test_a_lone_column_keeps_its_decimal_commas(read):
    source = Http.model_validate({"type": "http", "fields": {"x": "number"}})
    assert read("x\n0,5\n1,125\n", source).frame["x"].to_pylist() == [0.5, 1.125]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_trainer_state_is_read_as_its_log(saved, indent):
    state = {"epoch": 1, "log_history": [{"step": 10, "loss": 2.0}, {"step": 20, "eval_loss": 1.0}]}
    source = Http.model_validate({"type": "http", "step": "step", "fields": {"loss": "number"}})
    assert saved(json.dumps(state, indent=indent), source).frame.to_pydict() == {
        STEP: [10, 20],
        "loss": [2, None],
    }


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (HEADER + FIRST + "\n9,2026\n" + SECOND, "line 4: it has 2 cells, and the header has 6"),
        (HEADER + FIRST + '9,"2026\n' + SECOND, "line 3: it opens a quote that is never closed"),
        (HEADER + "\r\n" + FIRST.replace(",x", ',"x\n\ny"') + "9,soon,1,1,a,b\n" + SECOND, "line 6: `ts`"),
        (
            HEADER + FIRST.replace(",x", ',5"') + '9,soon,1,1,a,"b\nc"\n' + SECOND.replace(",y", ',"y\nz"'),
            "line 3: `ts`",
        ),
        ("title\n" + CSV + "9,soon,1,1,a,b\n", "line 5: `ts`: text of 4 characters is no time"),
        ('{"id": 9, "ts\n' + JSONL, "line 1: it is not valid JSON"),
        ("starting up\n" + JSONL, "line 1: it is not valid JSON"),
        (JSONL + "\n[1]\n", "line 4: it is not a JSON object"),
        (JSONL + '{"a":' * 5000 + "\n", "line 3: it is nested more than 200 deep"),
        (JSONL.encode() + b'{"city": "Z\xfcrich"}', "line 3: it is not UTF-8"),
        (json.dumps([*RECORDS, 7]), "row 3: it is not a JSON object"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and value.startswith(("line", "row")) else "",
)
def test_a_bad_row_is_rejected_with_its_place_and_the_good_rows_are_kept(read, content, reason):
    batch = read(content)
    assert batch.frame == CLEAN and batch.rejected == 1
    assert batch.reasons[0].startswith(reason)


@pytest.mark.parametrize("dump", [json.dumps, lambda records: "\n".join(map(json.dumps, records))])
def test_infinity_nan_and_long_integers_survive_json(read, dump):
    batch = read(
        dump([{"id": 10**30 + n, "ts": 1, "my_score": v} for n, v in enumerate([math.inf, math.nan])])
    )
    assert batch.frame[REF].to_pylist() == [str(10**30), str(10**30 + 1)]
    assert batch.frame["my_score"][0].as_py() == math.inf and not batch.unreadable
    assert math.isnan(batch.frame["my_score"][1].as_py())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("id,", "uid,"), "no column 'id'; did you mean 'uid'"),
        ("id,ts,my_scor\n1,1,1\n", "none of the declared fields.*did you mean 'my_scor'"),
        (FIRST + SECOND, "is the header missing"),
        (CSV.replace("more", "city"), 'they differ.*from: "city#1"'),
        (CSV.encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04....", "save the sheet as CSV"),
        (gzip.compress(CSV.encode())[:-20], "ended before|cut short"),
        (json.dumps(RECORDS, indent=1)[:-9], "not valid JSON"),
        ("// exported\n" + json.dumps(RECORDS, indent=1), "not valid JSON"),
        ('[{"a":' * 100_000, "nested"),
        (HEADER + 'a","b\n' * 1000, "quote"),
        ("id,ts,bad" + "," * 20_000 + "\n", "more than 20,000 columns"),
    ],
    ids=range(12),
)
def test_input_that_cannot_be_used_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("1.125", '"1,125"'), "line 3: `my_score`: '1,125'.*`decimal:"),
        (CSV.replace(",", ";").replace("0.5", "0,5"), "line 3: `my_score`: '1.125'.*`decimal:"),
        (CSV.encode("cp1252"), "line 2: `city`.*not UTF-8"),
    ],
    ids=range(3),
)
def test_a_cell_that_casts_doubt_on_its_file_stops_a_replay_but_loses_no_posted_event(
    saved, content, message
):
    with pytest.raises(InputError, match=message):
        saved(content)
    batch = post(content, "text/csv")
    assert (len(batch.frame), sum(batch.unreadable.values())) == (2, 1)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"])
def test_a_day_past_12_anywhere_in_a_file_settles_all_of_its_dates(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(whole_file, "CHUNK", 1000)
    moments = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(13 * 24)]

    def read(moments):
        rows = "".join(f"{n},{moment:{pattern}},0.5,true,Oslo\n" for n, moment in enumerate(moments))
        (path := tmp_path / "e.csv").write_text(f"id,ts,my_score,bad,city\n{rows},,,,\n")
        return [time for batch in read_file(path, SOURCE) for time in batch.frame[TIME].to_pylist()]

    assert read(moments) == [moment.timestamp() for moment in moments]
    with pytest.raises(InputError, match="`time_format`"):
        read(moments[:-24])


@pytest.mark.parametrize("date", ["01-09-2018", "20180901"])
def test_an_ambiguous_date_stops_a_replay_and_is_rejected_when_posted(saved, date):
    content = CSV.replace(RECORDS[1]["ts"], date)
    with pytest.raises(InputError, match=r"line 3: `ts`.*`time_format`"):
        saved(content)
    assert post(content, "text/csv").rejected == 1


def test_serial_dates_get_a_message_and_seconds_that_count_from_zero_do_not(saved):
    def rows(*times):
        return HEADER + "".join(f"{n},{time},1,1,a,b\n" for n, time in enumerate(times))

    with pytest.raises(InputError, match=r"46023\.5 could be a spreadsheet's serial date"):
        saved(rows(46023.5, 46024))
    assert "serial date" in post(rows(46023.5), "text/csv").reasons[0]
    assert len(saved(rows(0, 1, 46023.5)).frame) == 3
    assert len(saved(rows(46023.5), SOURCE.model_copy(update={"time_format": "epoch_s"})).frame) == 1


def test_points_among_semicolons_are_decimal_marks_only_if_some_number_shows_it(saved):
    source = Http.model_validate({"type": "http", "fields": {"x": "number"}})
    with pytest.raises(InputError, match=r"line 3: `x`: '3\.878'.*`decimal:"):
        saved("x;y\n164;a\n3.878;a\n", source)
    for content in ("x;y\n0.5;a\n3.878;a\n", "x,y\n164,a\n3.878,a\n", "x\n164\n3.878\n"):
        assert saved(content, source).frame["x"][1].as_py() == 3.878


def test_a_json_file_that_never_has_the_time_is_refused_and_other_absent_columns_are_listed(saved):
    with pytest.raises(InputError, match="no column 'ts'; did you mean 'tst'"):
        saved(JSONL.replace('"ts"', '"tst"'))
    batch = saved(CSV.replace("city", "town"))
    assert batch.details == {"missing_columns": ["city"]} and batch.frame["city"].null_count == 2


def test_a_long_file_comes_in_batches_with_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_file, "CHUNK", 500_000)
    (path := tmp_path / "long.csv").write_text(HEADER + FIRST * 60_000 + "1,never,1,1,a,b\n")
    seen = []
    batches = list(read_file(path, SOURCE, seen.append))
    assert len(batches) > 4 and sum(len(batch.frame) for batch in batches) == 60_000
    assert batches[-1].reasons[0].startswith("line 60002:")
    assert seen == sorted(seen) and 0 < seen[0] < 0.5 and seen[-1] == 1


def test_a_long_array_is_read_across_many_reads(saved):
    assert len(saved(json.dumps(RECORDS * 15_000, ensure_ascii=False)).frame) == 30_000


@pytest.mark.parametrize("letter", ["x", "語"])
def test_an_item_of_an_array_may_have_the_stated_bytes_and_no_more(monkeypatch, letter):
    monkeypatch.setattr(json_rows, "MAX_VALUE", limit := 3 * 2**20 + 9)

    def items(size):
        item = f'{{"a": "{letter * (size // len(letter.encode()))}"}}'
        return list(json_rows.document(b"[\n", io.BytesIO(f"{{}}, {item}, {item}]".encode())))

    assert len(items(limit - 9)) == 3
    with pytest.raises(InputError, match="larger than 3 MiB"):
        items(limit - 6)


def test_a_pipe_is_read_like_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CSV.encode())]).start()
    assert next(read_file(pipe, SOURCE)).frame == CLEAN


def test_a_line_past_the_limit_is_skipped_without_being_held(saved, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_LINE", 2**20)
    monkeypatch.setattr(whole_file, "CHUNK", 2**16)
    batch = saved(HEADER + FIRST + "x" * 2**22 + "\n" + SECOND)
    assert batch.frame == CLEAN and batch.reasons == ("line 3: it is longer than 1 MiB",)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(InputError, match=path.name):
            list(read_file(path, SOURCE))


@given(
    st.lists(st.tuples(*[st.text('ab,;"\n ', max_size=5)] * 3), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 100),
)
def test_what_the_csv_module_writes_is_read_back_wherever_it_is_cut(rows, delimiter, end, size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(
        [("a", "other", "b"), *((a, f"x{o}", b) for a, o, b in rows)]
    )
    source = Http.model_validate({"type": "http", "fields": {"a": "text", "b": "text"}})
    file = InputFile(io.BufferedReader(io.BytesIO(text.getvalue().encode())), "x.csv")
    file.stream.seek(len(head := file.head[: len("a,other,b" + end)]))
    file.head = head
    batches = [
        typed_cells(piece.cells(), source, None) for piece in file.pieces(source, FilePosition(), size)
    ]
    expected = [{"a": a.strip() or None, "b": b.strip() or None} for a, _, b in rows]
    assert [row for batch in batches for row in batch.frame.to_pylist()] == expected


@given(st.sampled_from([CSV, JSONL, json.dumps(RECORDS)]), st.data())
def test_damaged_input_is_read_or_refused_and_never_crashes(content, data):
    body = bytearray(content.encode())
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(body)))
        body[at : at + data.draw(st.integers(0, 9))] = data.draw(
            st.sampled_from([b'"', b"\r", b"\0", b"\xff", b"[", b""])
        )
    try:
        batch = post(bytes(body), "")
    except InputError as error:
        assert str(error)
    else:
        assert batch.frame.schema == CLEAN.schema


@pytest.mark.parametrize("body", ["", " \n", "[]"])
def test_an_empty_body_is_an_empty_batch(body):
    assert post(body).frame == CLEAN[:0]


def test_one_object_is_one_event_and_json_lines_may_call_itself_json():
    assert post(json.dumps(RECORDS[0], indent=2), "Application/JSON; charset=utf-8").frame == CLEAN[:1]
    assert post(gzip.compress(JSONL.encode()), encoding="gzip").frame == CLEAN


@pytest.mark.parametrize("body", ['{"id": ', "id,ts\n1,2", '[{"id": 1},\n{"id": 2}\n'])
def test_a_json_body_with_nothing_whole_in_it_is_refused(body):
    with pytest.raises(InputError, match="not valid JSON"):
        post(body)


@pytest.mark.parametrize(
    ("kind", "encoding"), [("text/plain", ""), ("multipart/form-data", ""), ("text/csv", "br")]
)
def test_other_types_and_encodings_are_refused(kind, encoding):
    with pytest.raises(UnsupportedType):
        post(CSV, kind, encoding)


def test_a_body_past_a_limit_is_refused():
    for body in (
        b" " * (MAX_BODY + 1),
        gzip.compress(bytes(MAX_BODY), 1) * 100,
        b"[" + b"{}," * http_body.MAX_PARTS + b"{}]",
        b"[" + b"1," * http_body.MAX_EVENTS + b"1]",
        b"{}\n" * (http_body.MAX_EVENTS + 1),
        b"{}\r" * (http_body.MAX_EVENTS + 1) + b"\n",
    ):
        with pytest.raises(TooLarge, match="send smaller batches"):
            post(body)


@pytest.mark.parametrize("layout", [b"%b", b"[%b]", b"[\n%b\n]", b"{}\n%b\n"])
def test_an_event_with_too_many_values_to_parse_at_once_is_refused(layout):
    event = b'{"unread": [' + b"12345," * http_body.MAX_VALUES + b"0]}"
    with pytest.raises(TooLarge, match="one event may hold"):
        post(layout % event)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [(b"[", b",", b"]"), (b"", b"\n", b""), (b"", b"\r", b"")])
def test_the_limit_on_values_is_for_each_event_and_that_on_cells_for_the_body(layout, monkeypatch):
    source = Http.model_validate({"type": "http", "fields": {"x": "number", "y": "number"}})
    start, between, end = layout
    event = b'{"x": 1, "y": [' + b"1," * 2000 + b"0]}"
    body = start + between.join([event] * 1000) + end
    batch = http_body.read_body(body, "application/json", "", source, now=0)
    assert (len(batch.frame), batch.unreadable) == (1000, {"y": 1000})
    monkeypatch.setattr(http_body, "MAX_CELLS", 1999)
    with pytest.raises(TooLarge, match="events times their fields"):
        http_body.read_body(body, "application/json", "", source, now=0)


def test_compas_is_read_whole():
    fields = {"race": "text", "decile_score": "number", "two_year_recid": "bool"}
    source = Http.model_validate(
        {"type": "http", "id": "id", "time": "compas_screening_date", "fields": fields}
    )
    rows = merged(list(read_file(dataset("compas_two_year.csv"), source))).frame.to_pylist()
    scores = [r["decile_score"] for r in rows if r["race"] == "African-American" and not r["two_year_recid"]]
    assert (sum(score >= 5 for score in scores), len(scores)) == (805, 1795)


@pytest.mark.parametrize("lines", [False, True])
def test_a_body_that_is_parsed_in_pieces_reads_as_it_does_whole(lines, monkeypatch):
    def outcome(body, piece_bytes):
        for module in (json_array_splitting, json_rows):
            monkeypatch.setattr(module, "PIECE_BYTES", piece_bytes)
        try:
            batch = post(body)
        except InputError as error:
            return str(error)
        return repr(batch.frame.to_pylist()), batch.rejected, batch.unreadable, batch.reasons

    rng, texts = random.Random(0), ["a", '"},{"', "\\", '\\"', "],[", "ü,"]
    for turn in range(150):
        records = [
            {
                "id": n,
                "ts": 1.7e9,
                rng.choice(["city", "City", "z"]): rng.choice(texts),
                "n": [{}, {"a": [1, 2]}],
            }
            | rng.choice([{}, {}, {"bad": True}, {"my_score": rng.choice([1, 0.5, "x"])}, {"id": None}])
            for n in range(8)
        ]
        records.insert(rng.randrange(9), 7)
        body = "\n".join(map(json.dumps, records)) if lines else json.dumps(records, indent=turn % 2 or None)
        if turn % 3:
            at = rng.choice([1, len(body) - 1, body.find("7,") + 2, rng.randrange(len(body))])
            body = body[:at] + rng.choice([",", "," + " " * 60, " " * 60 + ",", '"', "]", "}"]) + body[at:]
        assert outcome(body, rng.randint(5, 40)) == outcome(body, 2**20), body


def test_a_large_array_is_cut_between_its_own_items(monkeypatch):
    monkeypatch.setattr(json_array_splitting, "PIECE_BYTES", 64)
    items = [{"a": [{"b": 1}, {"c": '\\"},{\\'}], "n": n} for n in range(50)]
    pieces = [json.loads(piece) for piece in json_array_splitting.smaller_arrays(json.dumps(items).encode())]
    assert [item for piece in pieces for item in piece] == items
    assert max(map(len, pieces)) <= 3

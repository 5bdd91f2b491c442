import json
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.decode.typed_frames import merged
from connectors.decode.whole_file import read_file
from monitor.config import load
from monitor.scaffolding import draft
from rules.core.errors import InputError
from tests.support.datasets import dataset

RECORDS = [
    {
        "request_id": f"r{n}",
        "user_id": n,
        "ts": f"2026-03-01T12:00:{n:02}Z",
        "model": 2,
        "zip": f"0{n}",
        "harmful": n % 10 == 0,
        "Judge Score": n / 40,
        "timing": {"total_ms": 100.5 + n},
    }
    for n in range(40)
]
PAGE = """\
# TYPE requests_total counter
requests_total{code="200"} 90
requests_total{code="503"} 10
# TYPE latency_seconds histogram
latency_seconds_bucket{le="0.5"} 80
latency_seconds_bucket{le="1"} 100
latency_seconds_bucket{le="+Inf"} 100
"""


def drafted(sample, folder):
    """The draft's text, and its one source as `check` loads it."""
    text = draft(str(sample), folder)
    (folder / "guardband.yaml").write_text(text)
    (source,) = load(folder / "guardband.yaml", secrets=False).sources.values()
    return text, source


def from_text(text, folder):
    (folder / "sample").write_text(text)
    return drafted(folder / "sample", folder)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_a_draft_finds_the_id_the_time_the_version_and_each_fields_type(tmp_path, suffix):
    sample = tmp_path / f"chat.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(RECORDS), sample)
    else:
        sample.write_text(json.dumps(RECORDS) if suffix == "json" else "\n".join(map(json.dumps, RECORDS)))
    text, source = drafted(sample, tmp_path)
    assert (source.path, source.id, source.time, source.version) == (
        sample.name,
        ("request_id",),
        "ts",
        "model",
    )
    assert {name: field.type for name, field in source.fields.items()} == {
        "user_id": "text",
        "model": "text",
        "zip": "text",
        "harmful": "bool",
        "judge_score": "number",
        "timing_total_ms": "number",
    }
    assert source.fields["judge_score"].range == (0, 1) and "mean: harmful" in text
    batch = merged(list(read_file(sample, source)))
    assert (len(batch.frame), batch.reasons, batch.details) == (40, (), {})


@pytest.mark.parametrize("name", ["Model Version", "model-version", "modelVersion", "Model Name", "release"])
def test_a_version_is_found_however_its_column_is_spelt_and_stays_text(name, tmp_path):
    _, source = from_text(f"{name},bad\n2.1,0\n2.10,1\n", tmp_path)
    frame = next(read_file(tmp_path / "sample", source)).frame
    assert frame[source.version].to_pylist() == ["2.1", "2.10"]


@pytest.mark.parametrize(
    ("name", "last", "kind"),
    [
        ("promptVersion", "2027.01", "text"),
        ("app_build", "2027.01", "text"),
        ("train", "2027.01-rc", "text"),
        ("train", "2027.1.2", "text"),
        ("conversion", "2027.01", "number"),
        ("wait", "2027.01ms", "number"),
    ],
)
def test_versions_that_look_like_numbers_are_known_by_their_name_or_by_one_value(name, last, kind, tmp_path):
    _, source = from_text(f"{name},bad\n" + "2026.11,0\n2026.12,1\n" * 20 + f"{last},0\n", tmp_path)
    assert source.fields[name].type == kind


def test_a_spreadsheets_export_is_drafted_below_its_title(tmp_path):
    _, source = from_text("Report;;\n\nDate;Score;Score\n13.09.2018;0,5;2\n01.10.2018;1,125;3\n", tmp_path)
    assert (source.time, source.time_format) == ("Date", "%d.%m.%Y")
    frame = next(read_file(tmp_path / "sample", source)).frame
    assert [frame[name].to_pylist() for name in source.fields] == [[0.5, 1.125], [2, 3]]


def test_what_the_sample_leaves_ambiguous_is_left_for_the_user_to_choose(tmp_path):
    text, source = from_text('date,cost\n01-09-2018,"1,234"\n', tmp_path)
    assert (source.time, source.decimal) == (None, None)
    assert (
        '# time_format: "%d-%m-%Y"' in text and '# time_format: "%m-%d-%Y"' in text and "# decimal:" in text
    )


def test_serial_dates_are_named_and_not_drafted_as_a_measure(tmp_path):
    text, source = from_text("date,cost\n46091.375,2\n46092.5,3\n", tmp_path)
    assert "serial dates" in text and (source.time, list(source.fields)) == (None, ["cost"])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_sample_that_is_not_utf8_is_refused(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("Größe,n\n1,2\n", encoding)
    with pytest.raises(InputError, match="line 1 is not UTF-8"):
        drafted(tmp_path / "a.csv", tmp_path)


def test_a_trainers_log_is_ordered_by_its_step(tmp_path):
    log = [{"epoch": n / 10, "step": n, "loss": 2 / n} for n in range(1, 9)]
    text, source = from_text(json.dumps({"log_history": log}, indent=2), tmp_path)
    assert source.step == "step" and "value: loss" in text


@pytest.mark.parametrize(
    "page", [PAGE, "# TYPE queue gauge\nqueue 3\n", "# TYPE jobs counter\njobs 3\n", "up 1\n"]
)
def test_a_metrics_page_drafts_a_scrape(tmp_path, page):
    assert from_text(page, tmp_path)[1].type == "scrape"


def test_the_draft_of_a_failure_rate_rests_on_http_statuses_and_not_on_aborts(tmp_path):
    page = """# TYPE vllm:request_success_total counter
vllm:request_success_total{finished_reason="abort"} 0
vllm:request_success_total{finished_reason="error"} 0
# TYPE http_requests_total counter
http_requests_total{method="GET",status="2xx"} 27
http_requests_total{method="POST",status="2xx"} 6
"""
    failed = from_text(page, tmp_path)[1].counters["failed"]
    assert str(failed).replace(" ", "") == 'http_requests_total{method="POST",status=~"5.."}'


def test_a_metrics_url_is_fetched_and_a_secret_in_it_stays_out_of_the_draft(tmp_path):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(PAGE.encode())

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/metrics"
        text, source = drafted(url, tmp_path)
        assert "hunter2" not in drafted(url + "?token=hunter2", tmp_path)[0]
        server.shutdown()
    assert source.url.get_secret_value() == url
    assert str(source.counters["failed"]) == 'requests_total{code=~"5.."}' and "at_most: 1.0 " in text


@pytest.mark.parametrize(
    "name",
    [
        "compas_two_year.csv",
        "llmperf_latency.csv",
        "omnisafe_lagrange.csv",
        "verl_ppo_kl.csv",
        "vllm_metrics.prom",
    ],
)
def test_the_draft_of_real_data_is_valid(tmp_path, name):
    assert drafted(dataset(name), tmp_path)[1].event_fields


NAMES = st.text(min_size=1, max_size=6) | st.sampled_from(
    ["id", "ts", "step", "model", "class", "no", "${HOME}", "a.b", "a#1", "x: y", "_", "null", "1e3", "and"]
)
VALUES = st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just("2026-03-01")


@pytest.mark.slow
@given(st.dictionaries(NAMES, VALUES, min_size=1, max_size=5))
def test_check_accepts_the_draft_of_any_sample_and_finds_its_columns_again(record):
    with tempfile.TemporaryDirectory() as folder:
        _, source = from_text(json.dumps(record) + "\n", Path(folder))
        assert {field.from_ or name for name, field in source.fields.items()} <= record.keys()


@pytest.mark.parametrize("text", ["", "a,b\n", "[]", "1,2\n3,4\n"])
def test_a_sample_without_events_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="holds no events"):
        from_text(text, tmp_path)


@pytest.mark.slow
def test_the_command_prints_and_saves_its_draft_and_replaces_no_file(tmp_path):
    def init(*arguments):
        command = [Path(sys.executable).with_name("guardband"), "init", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "a.csv").write_text("bad\n0\n1\n")
    rules = tmp_path / "guardband.yaml"
    assert init("a.csv").stdout == rules.read_text() != ""
    rules.write_text("mine")
    refused = init("a.csv", "-o", "guardband.yaml")
    assert (refused.returncode, rules.read_text()) == (2, "mine") and "--force" in refused.stderr

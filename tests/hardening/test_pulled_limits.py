"""Pulled sources at and past their limits, read in another process under a cap on memory and CPU."""

import contextlib
import gzip
import itertools
import json
import socketserver
import sqlite3
import subprocess
import sys
import threading
import time
import zlib

import pytest

from tests.hardening.caps import MIB, cap, needs_prlimit
from tests.support.cli import guardband
from tests.support.programs import ROOT
from tests.support.servers.pages import page

pytestmark = needs_prlimit

READ = """
import json, sys, time
from pathlib import Path
from connectors.source import SourceError
from tests.support.sources import source

for keys in json.load(sys.stdin):
    try:
        batches = source(**keys).reader(Path()).read(None, 1_800_000_000)
        print(sum(len(batch.frame) for batch in batches), "rows")
    except SourceError as error:
        print(error)
"""
OK = b"HTTP/1.1 200 OK\r\n"


def read(*sources):
    """What one read of each source gives: its number of rows, or its failure."""
    command, given = [sys.executable, "-c", READ], json.dumps(sources)
    done = subprocess.run(command, input=given, capture_output=True, text=True, cwd=ROOT, preexec_fn=cap)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def metrics(url, kind="scrape", **keys):
    return {"type": kind, "url": url, "gauges": {"g": "g"}, "timeout": "2m"} | keys


@contextlib.contextmanager
def streaming(head, part, pause=0.0):
    """A server that answers with `head`, and then sends `part` until the client hangs up."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.request.recv(2**16)
                for content in itertools.chain([head], itertools.repeat(part)):
                    self.request.sendall(content)
                    time.sleep(pause)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def serving(stack, body, **headers):
    server = stack.enter_context(page(body))
    server.headers |= {name.replace("_", "-"): value for name, value in headers.items()}
    return server.url


@pytest.fixture
def stack():
    with contextlib.ExitStack() as servers:
        yield servers


def assert_told(cases):
    """Each case is a source, and words that its read must give."""
    told = read(*(keys for keys, _ in cases))
    assert [words for (_, words), line in zip(cases, told, strict=True) if words not in line] == [], told


def test_a_reply_that_never_ends_trickles_or_unpacks_without_end_is_refused(stack):
    packer = zlib.compressobj(wbits=31)
    first, more = (packer.compress(bytes(16 * MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = OK + b"Content-Encoding: gzip\r\n\r\n" + first

    def endless(*answer, **keys):
        return metrics(stack.enter_context(streaming(*answer)), **keys)

    twice = serving(stack, gzip.compress(first + more * 500), Content_Encoding="gzip, gzip")
    assert_told(
        [
            (endless(OK + b"\r\n", bytes(MIB)), "more than 256 MiB"),
            (endless(bomb, more), "more than 256 MiB"),
            (metrics(twice), "one layer of gzip"),
            (endless(b"HTTP/1.1 500 Oh\r\n\r\n", b"sorry " * 1000), "answered 500: sorry"),
            (endless(OK, b"A: b\r\n" * 1000), "cannot read from"),
            (endless(OK + b"\r\n", b"#", 0.02, timeout="500ms"), "within `timeout`"),
            (endless(OK + b"A: ", b"b", 0.02, timeout="500ms"), "within `timeout`"),
            (endless(b"", b"HTTP/1.1 102 Processing\r\n\r\n", 0.02, timeout="500ms"), "within `timeout`"),
        ]
    )


def test_a_page_is_read_up_to_each_limit_and_refused_past_it(stack):
    full = (b"#" * (2**16 - 1) + b"\n") * 4096
    cases = {
        full[4:] + b"g 1\n": "1 rows",
        full[3:] + b"g 1\n": "more than 256 MiB",
        b"other 1\n" * 999_999 + b"g 1\n": "1 rows",
        b"other 1\n" * 1_000_000 + b"g 1\n": "more than 1,000,000 lines",
        b'g{a="%b"} 1\n' % (b"x" * (2**16 - 9)): "1 rows",
        b'g{a="%b"} 1\n' % (b"x" * (2**16 - 8)): "more than 64 KiB",
        b"g{%b} 1\n" % (b'a="x",' * 10 * MIB): "more than 64 KiB",
    }
    assert_told([(metrics(serving(stack, body)), words) for body, words in cases.items()])


def matrix(series, samples=1):
    values = json.dumps([[1_800_000_000 - samples + at + 1, str(at)] for at in range(samples)])
    found = ",".join(f'{{"metric":{{"a":"{n}"}},"values":{values}}}' for n in range(series))
    return f'{{"status":"success","data":{{"result":[{found}]}}}}'


def test_selectors_may_match_200000_series_and_no_more(stack):
    lines = [f'g{{a="{n}"}} 1\n' for n in range(1_000_000)]
    assert_told(
        [
            (metrics(serving(stack, matrix(200_000)), "prometheus"), "1 rows"),
            (metrics(serving(stack, matrix(200_001)), "prometheus"), "over 200,000 series"),
            (metrics(serving(stack, "".join(lines[:200_000]))), "1 rows"),
            (metrics(serving(stack, "".join(lines))), "over 200,000 series"),
        ]
    )


def test_a_page_of_prometheus_may_hold_4000000_samples_and_no_more(stack):
    keys = {"gauges": {}, "counters": {"n": "n"}, "overlap": "2h"}
    assert_told(
        [
            (metrics(serving(stack, matrix(4000, 1000)), "prometheus", **keys), "0 rows"),
            (metrics(serving(stack, matrix(4001, 1000)), "prometheus", **keys), "over 4,000,000 samples"),
        ]
    )


def test_json_that_would_swell_in_memory_and_pages_that_never_end_are_refused(stack):
    def mlflow(body):
        return {"type": "mlflow", "url": serving(stack, body), "run_id": "r", "fields": {"x": "number"}}

    circling = {"run": {"info": {"run_id": "r"}}, "next_page_token": "again"}
    assert_told(
        [
            (mlflow(b"[" + b"{}," * 7_499_999 + b"{}]"), "not that of MLflow"),
            (mlflow(b"[" + b"{}," * 7_500_000 + b"{}]"), "more than 15,000,000 values"),
            (mlflow(b"[" + b"[]," * 50_000_000 + b"[]]"), "more than 15,000,000 values"),
            (mlflow(b"[" * 1_000_000 + b"]" * 1_000_000), "not JSON"),
            (mlflow(json.dumps(circling)), "pages lead in a circle"),
        ]
    )


def test_a_million_sql_rows_may_lie_within_overlap_and_wide_ones_come_in_small_chunks(tmp_path):
    sqlite3.connect(tmp_path / "t.db").close()

    def rows(count, columns="1 AS at", **keys):
        numbers = f"WITH RECURSIVE r(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM r LIMIT {count})"
        source = {"type": "sql", "url": f"sqlite:///{tmp_path}/t.db", "cursor": "at", "start": "beginning"}
        return source | {"query": f"{numbers} SELECT {columns}, x FROM r", "fields": {"x": "number"}} | keys

    with contextlib.closing(sqlite3.connect(tmp_path / "t.db")) as database:
        database.executescript("CREATE TABLE t (at INTEGER PRIMARY KEY); CREATE TABLE p (prompt)")
        database.executemany("INSERT INTO t VALUES (?)", [(at,) for at in range(20_000)])
        database.execute("INSERT INTO p VALUES (?)", ["x" * 120_000])
        database.commit()
    assert_told(
        [
            (rows(1_000_000), "1000000 rows"),
            (rows(1_000_001), "over 1,000,000 rows"),
            (rows(-1, timeout="500ms"), "past `timeout`"),
            (rows(0, query="SELECT at, 1 AS x, (SELECT prompt FROM p) FROM t", overlap=1), "20000 rows"),
        ]
    )


def selector(length):
    return 'g{a=~"' + ("model|" * length)[: length - 8] + '"}'


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (selector(10_000), 0, "is valid"),
        (selector(10_001), 2, "at most 10,000 characters"),
        (selector(3 * MIB), 2, "at most 10,000 characters"),
        ('g{a=~"%s"}' % ("(" * 4990 + ")" * 4990), 2, "illegal regex"),
        ("g{a" + " " * 9990 + "!}", 2, "not a series selector"),
    ],
    ids=["at", "past", "far past", "nested", "blank"],
)
def test_a_selector_may_hold_10000_characters(tmp_path, text, code, words):
    file = {
        "sources": {"s": metrics("http://127.0.0.1:1", gauges={"g": text})},
        "constraints": [{"name": "c", "source": "s", "value": "g", "at_most": 1}],
    }
    (tmp_path / "g.yaml").write_text(json.dumps(file))
    done = guardband("check", "g.yaml", cwd=tmp_path, code=code, preexec_fn=cap)
    assert words in done.stdout + done.stderr and len(done.stderr) < 10_000

"""Input far past the documented limits, given to real processes under a cap on memory and CPU."""

import contextlib
import gzip
import json
import os
import socket

import pytest
import yaml

from tests.hardening.caps import MIB, cap, needs_prlimit
from tests.support.cli import guardband, guardband_json
from tests.support.daemon import daemon
from tests.support.programs import eventually

pytestmark = needs_prlimit

RULES = """\
sources:
  s: {type: http, id: id, time: ts, fields: {bad: bool, g: text}}
constraints:
  - {name: c, source: s, mean: bad, at_most: 2%}
"""
ROW = '{"id": "a", "ts": 1767225600, "bad": 1}'


def where(text):
    return RULES.replace("mean: bad", f"where: '{text}', mean: bad")


FILES = {
    "at most 4 MiB": lambda: RULES + "#" * 4 * MIB,
    "at most 40 levels": lambda: "a: " + "[\n" * 100 + "]" * 100,
    "500,000 values": lambda: (
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35))
    ),
    "aliases expanded": lambda: f"x-long: &long {'x' * MIB}\n{RULES}tokens: [{'*long, ' * 100_000}]",
    "after 200 mistakes": lambda: RULES + "".join(f"key{n}: 1\n" for n in range(100_000)),
    "text of at most 1 MiB": lambda: RULES + "evaluate_every: ${file:large}",
    "at most 10,000 characters": lambda: where("bad or " * 100_000 + "bad"),
    "nest at most 50": lambda: where("not " * 2000 + "bad"),
    "between 1ms and 100y": lambda: RULES + "evaluate_every: 101y",
    "between 1e-100 and 1e100": lambda: RULES.replace("2%", "2%, weight: 1e308"),
    "at least 1e-15": lambda: RULES.replace("2%", "2%, false_alarm: 1e-16 per 1y"),
    "at most 100,000": lambda: RULES.replace("2%", "2%, max_slices: 100001"),
    "at most 300": lambda: RULES.replace("mean: bad", "gap: {of: bad, across: g}, max_groups: 301"),
}


@pytest.mark.parametrize("cause", FILES)
def test_rules_past_a_limit_are_refused(tmp_path, cause):
    (tmp_path / "g.yaml").write_text(FILES[cause]())
    (tmp_path / "large").write_text("x" * (MIB + 1))
    told = guardband("check", "g.yaml", cwd=tmp_path, code=2, preexec_fn=cap).stderr
    assert cause in told and len(told) < 100_000


def test_rules_far_larger_than_usual_are_within_the_limits(tmp_path):
    tenants = ", ".join(f'"tenant-{n}"' for n in range(600))
    more = "".join(f"  - {{name: c{n}, source: s, never: bad, by: g}}\n" for n in range(2000))
    (tmp_path / "g.yaml").write_text(where(f"g in [{tenants}]") + more)
    assert "2,001 constraints" in guardband("check", "g.yaml", cwd=tmp_path, preexec_fn=cap).stdout


def write_gzip(path, before, filler, mib, after):
    """Gzip members may follow each other, so a large file is cheap to make."""
    first, middle, last = (gzip.compress(part.encode()) for part in (before, filler * MIB, after))
    path.write_bytes(first + middle * mib + last)


def test_a_line_or_id_too_long_and_a_line_nested_too_deep_cost_only_themselves(tmp_path):
    (tmp_path / "g.yaml").write_text(RULES)
    deep = '{"a": ' * 100_000 + "1" + "}" * 100_000
    long_id = ROW.replace('"a"', f'"{"a" * 1025}"')
    write_gzip(tmp_path / "e.gz", f'{ROW}\n{ROW}\n{{"g": "', "x", 64, f'"}}\n{deep}\n{long_id}\n')
    counts = guardband_json("replay", "g.yaml", "--input=e.gz", cwd=tmp_path, preexec_fn=cap)["sources"]["s"]
    assert (counts["accepted"], counts["rejected"]) == (1, 3)
    assert all(cause in str(counts["reasons"]) for cause in ("16 MiB", "deep", "1,024 bytes"))


@pytest.mark.parametrize(
    ("cause", "parts"),
    [
        ("larger than 64 MiB", (f'[\n{ROW},\n{{"g": "', "x", 2100, '"}]')),
        ("20,000 columns", ("id,ts,bad,g" + ",x" * 20_000 + "\n", "", 0, "a,1767225600,1\n")),
        ("header", ("", "x", 2100, "\nid,ts,bad,g\n")),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, cause, parts):
    (tmp_path / "g.yaml").write_text(RULES)
    write_gzip(tmp_path / "e.gz", *parts)
    assert cause in guardband("replay", "g.yaml", "--input=e.gz", cwd=tmp_path, code=2, preexec_fn=cap).stderr


@pytest.mark.parametrize("events", [[{"count": 9_000_000}] * 99, [{"values": {"g": {"distinct": 10**21}}}]])
def test_a_rule_test_with_too_many_events_or_values_is_refused(tmp_path, events):
    (tmp_path / "guardband.yaml").write_text(RULES)
    case = {"name": "a", "events": events, "expect": [{"constraint": "c", "n": 1}]}
    (tmp_path / "t.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    assert "10,000,000" in guardband("test", "t.yaml", cwd=tmp_path, code=2, preexec_fn=cap).stderr


def test_the_daemon_refuses_each_request_past_a_limit_and_goes_on(tmp_path):
    bomb, gzipped = gzip.compress(b" " * MIB) * 4000, {"Content-Encoding": "gzip"}
    events = "/v1/sources/s/events"
    posts = [
        (events, b" " * 200 * MIB, {}, 413, "16 MiB"),
        (events, (b" " * MIB for _ in range(17)), {}, 413, "16 MiB"),
        (events, bomb, gzipped, 413, "also after gzip"),
        ("/v1/traces", bomb, gzipped, 413, "also after gzip"),
        (events, b"{}\n" * 250_001, {}, 413, "250,000 events"),
        (events, b"id,ts\n" + b"\n" * 15 * MIB, {"Content-Type": "text/csv"}, 413, "250,000 events"),
        (events, b'{"g": [' + b"[]," * 5_000_000 + b"[]]}", {}, 413, "2,000,000 objects"),
        (events, b'{"g": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}, 400, "deep"),
        ("/v1/silences", b" " * (MIB + 1), {}, 413, "1 MiB"),
        ("/v1/silences", b"[" * 100_000 + b"]" * 100_000, {}, 400, "body"),
    ]
    file = yaml.safe_load(RULES)
    file["sources"]["spans"] = {"type": "otlp", "fields": {"n": "number"}}
    with daemon(tmp_path, file) as d:
        cap(d.process.pid)
        for path, body, headers, code, cause in posts:
            reply = d.http.post(path, content=body, headers={"Content-Type": "application/json"} | headers)
            assert (reply.status_code, cause in reply.text) == (code, True), (cause, reply.text)
        with socket.create_connection(("127.0.0.1", d.port), timeout=60) as connection:
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"a" * MIB)
            assert b"headers may hold 256 KiB" in connection.recv(1000)
        assert d.post("s", [json.loads(ROW)], headers={"Cookie": "a" * 200_000})["accepted"] == 1
        assert "Traceback" not in d.log


def test_the_daemon_bounds_slices_groups_ids_and_its_inbox_and_says_so(tmp_path):
    rule = {"source": "s", "at_most": "2%"}
    file = {
        "sources": {
            "s": {"type": "http", "id": "id", "max_ids": 1000, "fields": {"bad": "bool", "g": "text"}}
        },
        "constraints": [
            rule | {"name": "sliced", "mean": "bad", "by": "g"},
            rule | {"name": "grouped", "gap": {"of": "bad", "across": "g"}},
        ],
        "limits": {"inbox_mib": 1},
    }
    rows = [{"id": n, "g": f"{n}-{os.urandom(8).hex()}", "bad": 0} for n in range(100_000)]
    rows[0]["g"] = "long" * MIB
    with daemon(tmp_path, file | {"evaluate_every": "100y"}) as d:
        cap(d.process.pid)
        d.post("s", rows)
        refused = d.http.post("/v1/sources/s/events", json=rows[:1])
        assert (refused.status_code, "limits.inbox_mib" in refused.text) == (429, True)
        d.reload(file)
        listed = eventually(lambda: [row for row in d.judged()["constraints"] if row["n"] and row["slice"]])
        longest = max((row["slice"]["g"] for row in listed), key=len)
        # The first 500 characters, a separator and 16 digits of a hash.
        assert (len(listed), longest[:500], len(longest)) == (1001, "long" * 125, 517)
        assert d.series("sliced", g="(overflow)")["n"] == 99_000
        assert (d.series("grouped")["verdict"], "(overflow)" in str(d.series("grouped"))) == (
            "undecided",
            True,
        )
        eventually(lambda: "max_slices" in d.log and "max_ids" in d.log)

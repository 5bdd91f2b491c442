"""Each documented limit lies where it is said to: input at it is taken, and just past it is not."""

import gzip
import json
import time
from datetime import date, timedelta

import pytest
import yaml

from monitor.store.acting import incidents
from monitor.store.database import Database
from rules.model.statuses_and_incidents import Incident
from tests.hardening.caps import MIB, cap, needs_prlimit
from tests.support.cli import guardband, guardband_json
from tests.support.daemon import daemon
from tests.support.harm import events, rules

pytestmark = needs_prlimit

EVENTS, JSON = "/v1/sources/chat/events", {"Content-Type": "application/json"}
NOW = 1_767_225_600


@pytest.fixture
def run(tmp_path):
    """Runs a command under the cap, in a folder with these rules and files."""

    def ran(*words, file, files=None, code=0):
        text = file if isinstance(file, str) else yaml.safe_dump(file)
        for name, content in ({"guardband.yaml": text} | (files or {})).items():
            (tmp_path / name).write_text(content)
        command = guardband if code or words[0] in ("check", "test") else guardband_json
        return command(*words, cwd=tmp_path, code=code, preexec_fn=cap)

    return ran


def padded(text, size):
    return text + " " * (size - len(text))


def nested(levels):
    return "[" * levels + "]" * levels


SETTINGS = [
    ("name", "n" * 100, "n" * 101),
    ("where", f'region == "{"x" * 9988}"', f'region == "{"x" * 9989}"'),
    ("where", "not " * 50 + "bad", "not " * 51 + "bad"),
    ("weight", 1e100, 1.1e100),
    ("weight", 1e-100, 0.9e-100),
    ("window", "100y", "36501d"),
    ("window", "1s", "999ms"),
    ("min_span", "1ms", "0.9ms"),
    ("false_alarm", "1e-15 per 1y", "0.9e-15 per 1y"),
    ("false_alarm", "99.9% per 1y", "100% per 1y"),
    ("max_slices", 100_000, 100_001),
]
TRAFFIC = [("1 per 100y", "0.9 per 100y"), ("1e12 per 1s", "1.1e12 per 1s")]


def with_settings(past):
    file = rules()
    (source,), (rule,) = file["sources"].values(), file["constraints"]
    file["sources"] |= {f"s{n}": source | {"traffic": pair[past]} for n, pair in enumerate(TRAFFIC)}
    file["constraints"] = [
        rule | {"name": f"c{n}", key: pair[past]} for n, (key, *pair) in enumerate(SETTINGS)
    ]
    gap = {"name": "g", "source": "chat", "gap": {"of": "bad", "across": "region"}, "at_most": 0.1}
    file["constraints"].append(gap | {"max_groups": 300 + past})
    return file


def test_settings(run):
    run("check", file=with_settings(past=False))
    told = run("check", file=with_settings(past=True), code=2).stderr
    places = [f"constraints[{n}].{key}" for n, (key, *_) in enumerate(SETTINGS)]
    assert [place for place in [*places, "s0.traffic", "s1.traffic", "max_groups"] if place not in told] == []


def large_file(size=4 * MIB, levels=40, values=499_900):
    many = f"x-a: &a [{'1,' * 99}]\nx-b: [{'*a,' * (values // 100 - 1)}]\n"
    return padded(f"{yaml.safe_dump(rules())}x-deep: {nested(levels)}\n{many}#", size)


def test_the_size_of_the_file_and_of_a_secret(run):
    run("check", file=large_file())
    for past, cause in [
        ({"size": 4 * MIB + 1}, "4 MiB"),
        ({"levels": 41}, "40"),
        ({"values": 500_000}, "500,000"),
    ]:
        assert cause in run("check", file=large_file(**past), code=2).stderr
    file = rules(evaluate_every="${file:secret}")
    run("check", file=file, files={"secret": "1s" + "\n" * (MIB - 2)})
    assert "1 MiB" in run("check", file=file, files={"secret": "1s" + "\n" * (MIB - 1)}, code=2).stderr


def test_rows_of_json(run):
    def row(id, ts=NOW, more="0"):
        return f'{{"id": "{id}", "ts": {json.dumps(ts)}, "bad": 0, "x": {more}}}'

    taken = [row("a" * 1024), row("b", more=nested(199)), padded(row("c"), 16 * MIB - 1)]
    taken += [row("d", "1970-01-01T00:00:01Z"), row("e", time.time())]
    past = [row("f" * 1025), row("g", more=nested(201)), padded(row("h"), 16 * MIB + 1)]
    past += [row("i", "1969-12-31T23:59:59Z"), row("j", time.time() + 3600)]
    files = {"e.jsonl": "\n".join([*taken, *past, ""])}
    counts = run("replay", "--input=e.jsonl", file=rules({"time": "ts"}), files=files)["sources"]["chat"]
    assert (counts["accepted"], counts["rejected"]) == (5, 5), counts


def dated(days):
    return "id,bad,region,ts\n" + "".join(
        f"{n},0,,{date(1990, 1, 1) + timedelta(n):%d %b %Y}\n" for n in range(days)
    )


ROW = f"a,0,eu,{NOW}"
FILES = {
    "20,000 columns": lambda past: (
        f"id,bad,region,ts{',x' * (19_996 + past)}\n{ROW}{',' * (19_996 + past)}\n"
    ),
    "header": lambda past: "A title\n" * (99 + past) + f"id,bad,region,ts\n{ROW}\n",
    "never closed": lambda past: f"id,bad,region,ts\n{ROW}\n" + 'b","eu\n' * (10 + past),
    "10,000 different dates": lambda past: dated(10_000 + past),
    "64 MiB": lambda past: f'[\n{{"id": 1, "bad": 0, "ts": {NOW}, "x": "{"x" * (63 + 2 * past) * MIB}"}}\n]',
}


@pytest.mark.parametrize("cause", FILES)
def test_files(run, cause):
    words, file = ("replay", "--input=e"), rules({"time": "ts"}, evaluate_every="1d")
    assert run(*words, file=file, files={"e": FILES[cause](False)})["sources"]["chat"]["accepted"]
    assert cause in run(*words, file=file, files={"e": FILES[cause](True)}, code=2).stderr


def test_the_events_of_a_rule_test(run):
    def of(count):
        stretch = {"count": count, "over": "1h", "values": {"bad": False}}
        case = {"name": "a", "events": [stretch], "expect": [{"constraint": "harm", "n": count}]}
        return {
            "file": rules({"id": None}, evaluate_every="15s"),
            "files": {"t.yaml": yaml.safe_dump({"tests": [case]})},
        }

    run("test", "t.yaml", **of(10_000_000))
    assert "count" in run("test", "t.yaml", **of(10_000_001), code=2).stderr


def test_the_groups_of_advice(run):
    file = rules({"fields": {"bad": "bool", "region": "text", "score": "number", "flagged": "bool"}})
    file["constraints"][0]["mean"] = "flagged"
    words = (
        "advise",
        "--input=e.csv",
        "--score=score",
        "--decision=flagged",
        "--minimize=flagged != bad",
        "--per=region",
    )

    def of(groups):
        return {
            "e.csv": "id,bad,region,score\n"
            + "".join(f"{n},{n % 2},{n % groups},{n % 7}\n" for n in range(999))
        }

    run(*words, file=file, files=of(200))
    assert "at most 200" in run(*words, file=file, files=of(201), code=2).stderr


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    file = rules({"id": None})
    truth = {"fields": {"stars": "number"}, "sampling": "random"}
    audited = {"fields": {"harm": "bool"}, "sampling": "audit", "per_day": 100}
    file["sources"] |= {
        "rated": {"type": "http", "id": "id", "fields": {}, "truth": truth},
        "audited": {"type": "http", "id": "id", "fields": {}, "truth": audited},
        "timed": {"type": "http", "time": "ts", "fields": {}},
    }
    with daemon(tmp_path_factory.mktemp("edges"), file) as started:
        cap(started.process.pid)
        yield started


def silence(size=200, duration="1h"):
    return padded(
        json.dumps({"name": "me", "reason": "a test", "constraint": None, "duration": duration}), size
    )


REQUESTS = {
    "bytes": (EVENTS, 413, lambda past: padded("{}", 16 * MIB + past)),
    "bytes after gzip": (EVENTS, 413, lambda past: gzip.compress(b"{}" + b" " * (16 * MIB - 2 + past), 1)),
    "events": (EVENTS, 413, lambda past: json.dumps([{}] * (250_000 + past))),
    "lines": (EVENTS, 413, lambda past: "{}\n" * (250_000 + past)),
    "objects and arrays": (
        EVENTS,
        413,
        lambda past: json.dumps([{"x": [[]] * 997}] * 2002 + [{}] * (1 + past)),
    ),
    "values of an event": (EVENTS, 413, lambda past: json.dumps({"x": [1000] * (749_999 + past)})),
    "another body": ("/v1/silences", 413, lambda past: silence(MIB + past)),
    "a silence": ("/v1/silences", 400, lambda past: silence(duration=f"{90 * 24 + past}h")),
    "audits": ("/v1/sources/audited/audits", 422, lambda past: json.dumps({"count": 10_000 + past})),
}


@pytest.mark.parametrize("what", REQUESTS)
def test_requests(d, what):
    path, code, body = REQUESTS[what]
    assert [d.http.post(path, content=body(past), headers=JSON).status_code for past in (0, 1)] == [200, code]


def test_times_ahead_of_the_daemons_clock(d):
    # The clock moves on before they arrive, so the second has a margin.
    reply = d.post("timed", [{"ts": time.time() + ahead} for ahead in (299, 360)])
    assert (reply["accepted"], reply["rejected"]) == (1, 1)


def test_the_labels_of_one_event(d):
    d.post("rated", [{"id": "a"}, {"id": "b"}])
    d.judged()
    d.post("rated", [{"id": "a", "stars": n} for n in range(1_000)], "labels")
    assert d.judged()["sources"]["rated"]["labels"]["ignored"] == 0
    d.post("rated", [{"id": "b", "stars": n} for n in range(200_000)], "labels")
    assert d.judged()["sources"]["rated"]["labels"]["ignored"] == 199_000


def test_what_a_reply_lists(tmp_path):
    with daemon(tmp_path, rules(constraint={"by": "region", "max_slices": 20_000}, evaluate_every="1s")) as d:
        cap(d.process.pid)
        d.post(
            "chat",
            events(100, bad=True, region="0") + [e for n in range(10_001) for e in events(1, region=n)],
        )
        (opened,) = d.judged()["incidents"]
        page = d.http.get("/metrics").text
        assert (page.count("\nguardband_verdict{"), "guardband_series_omitted 1.0" in page) == (10_000, True)
        with Database("sqlite:///guardband.db", tmp_path) as store, store.write() as connection:
            record = incidents.find(connection, opened["key"]).as_record() | {"closed_at": time.time()}
            incidents.save(
                connection, (Incident.from_record(record | {"key": f"k{n}"}) for n in range(10_000))
            )
        assert len(d.status()["incidents"]) == 1 + 100
        assert len(d.get("/v1/incidents", limit=10_000)["incidents"]) == 10_000
        assert d.get("/v1/log", limit=10_000) == {"entries": []}
        for path in ("/v1/incidents", "/v1/log"):
            assert d.http.get(path, params={"limit": 10_001}).status_code == 422

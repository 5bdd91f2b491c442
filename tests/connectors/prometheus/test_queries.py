import itertools
import math
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.source import SourceError
from rules.core.frame import TIME
from tests.support.series import Database
from tests.support.servers.pages import page
from tests.support.servers.prometheus import prometheus
from tests.support.sources import Pull, source

T = 1_800_000_000
LONG_AGO = int(time.time()) // 3600 * 3600 - 9 * 3600


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Four hours of one sample a minute, which fall on the edges of the pages."""
    minutes = [(at, LONG_AGO + 60 * at) for at in range(241)]
    lines = [
        f'n_total{{model="a\\"b"}} {100 + 10 * at if at < 120 else 10 * at - 1190} {t}' for at, t in minutes
    ]
    lines += [f"bad_total {at - 199} {t}" for at, t in minutes[200:]]
    for edge, share in (("1.0", 1), ("+Inf", 3)):
        lines += [f'h_bucket{{le="{edge}"}} {share * at} {t}' for at, t in minutes]
    lines += [f"g {at / 10} {t}" for at, t in minutes]
    with prometheus(tmp_path_factory.mktemp("real"), history="\n".join(lines) + "\n") as server:
        yield server


@pytest.fixture(scope="module")
def server():
    with page() as served:
        yield served


@pytest.fixture
def database(server):
    server.body, server.status = Database(), 200
    return server.body


def pulled(server, **keys):
    return Pull(source(type="prometheus", url=server.url, **keys))


@pytest.mark.slow
@pytest.mark.parametrize("start", ["beginning", "1d"])
def test_history_in_a_real_prometheus_is_counted_once_from_its_first_samples(real, start):
    counters = {"n": r'n_total{model="a\"b"}', "bad": "bad_total", "fast": 'h_bucket{le="1"}'}
    with pulled(real, start=start, counters=counters, gauges={"g": "g"}, histograms={"h": "h"}) as pull:
        pull.read()
        assert not pull.read()
    assert [pull.total(name) for name in ("n", "bad", "fast", "h@count")] == [2400, 41, 240, 720]
    assert sum(row["h@count"] for row in pull.rows if row["h"] == math.inf) == 480
    assert [row["g"] for row in pull.rows if row["g"] is not None] == [at / 10 for at in range(241)]
    assert pull.details["resets"] == 1 and len(pull.batches) > 3


@pytest.mark.slow
def test_a_start_in_the_middle_counts_what_came_after_it(real):
    start = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(LONG_AGO + 3 * 3600))
    with pulled(real, start=start, counters={"n": "n_total"}, fields={"model": "text"}) as pull:
        assert {(row["model"], row["n"]) for row in pull.read()} == {('a"b', 10)}
    assert pull.total("n") == 600


@pytest.mark.slow
def test_a_real_prometheus_explains_a_query_that_it_refuses(real):
    """Only Prometheus limits a repeat to 1,000, so this selector passes our own check."""
    with (
        pulled(real, counters={"n": 'n{a=~"x{1001}"}'}) as pull,
        pytest.raises(SourceError, match=r"400.*regexp"),
    ):
        pull.read()


@pytest.mark.slow
def test_the_probe_names_a_selector_that_matches_nothing(real):
    with pulled(real, counters={"n": "typo"}) as pull:
        assert pull.reader.probe() == "n: nothing matches typo"


@pytest.mark.slow
@settings(max_examples=25)
@given(
    version=st.sampled_from([2, 3]),
    values=st.lists(st.integers(0, 50), min_size=2, max_size=30),
    delay=st.sampled_from([0, 45, 400]),
    reads=st.sets(st.integers(1, 30), max_size=5),
)
def test_each_sample_counts_once_wherever_reads_fall_and_however_late_it_is_stored(
    server, version, values, delay, reads
):
    server.body = database = Database(version)
    database.add("n", T, values[0])
    with pulled(server, counters={"n": "n"}) as pull:
        for minute in [0, *sorted(reads), 40]:
            for at, value in enumerate(values):
                if 60 * at + delay <= 60 * minute:
                    database.add("n", T + 60 * at, value)
            pull.read(T + 60.0 * minute)
    rises = [new - old if new >= old else new for old, new in itertools.pairwise(values)]
    assert [(row[TIME], row["n"]) for row in pull.rows] == [(T + 60 * at, n) for at, n in enumerate(rises, 1)]


def test_a_pod_that_starts_later_counts_from_zero_and_one_that_returns_from_where_it_was(server, database):
    database.add("n", T - 5, 100, instance="a")
    with pulled(server, counters={"n": "n"}) as pull:
        assert not pull.read(T)
        database.add("n", T + 10, 7, instance="b")
        database.add("process_start_time_seconds", T + 10, T - 60, instance="b")
        database.add("n", T + 9000, 102, instance="a")
        assert [row["n"] for row in pull.read(T + 10_000)] == [7, 2]


@pytest.mark.parametrize("started", ["process_start_time_seconds", "another_metric"])
def test_a_relabelled_target_does_not_bring_its_whole_life_with_it(server, database, started):
    with pulled(server, counters={"n": "n"}) as pull:
        for at, labels in enumerate([{}, {}, {"team": "ml"}, {"team": "ml"}]):
            for name, value in (("n", 9000 + at), ("up", 1), (started, T - 86400)):
                database.add(name, T + 15 * at, value, instance="a", **labels)
            pull.read(T + 15 * at)
    assert pull.total("n") == 2


def test_the_first_failure_ever_counts_though_nothing_had_matched_before(server, database):
    with pulled(server, counters={"bad": "bad"}) as pull:
        pull.read(T)
        for at in (5, 20):
            database.add("up", T + at, 1, instance="a")
            database.add("process_start_time_seconds", T + at, T - 86400, instance="a")
        database.add("bad", T + 20, 1, instance="a")
        assert [row["bad"] for row in pull.read(T + 30)] == [1]


def test_gauges_of_targets_scraped_at_different_instants_are_summed_until_one_stops(server, database):
    for at in range(-30, 61, 10):
        database.add("g", T + at, 1, instance="a")
        if at <= 10:
            database.add("g", T + at + 5, 10, instance="b")
    with pulled(server, gauges={"g": "g"}) as pull:
        for now in (0, 12, 60):
            pull.read(T + now)
    readings = {row[TIME] - T: row["g"] for row in pull.rows}
    assert readings == {0: 11, 5: 11, 10: 11, 15: 11, 20: 11, 30: 11, 40: 1, 50: 1, 60: 1}


def test_a_gauge_whose_label_changes_is_not_added_to_its_former_self(server, database):
    for at in range(3):
        database.add("g", T + 10 * at, 0.5, instance="a", checkpoint=str(at))
    with pulled(server, gauges={"g": "g"}, start="1h") as pull:
        assert [row["g"] for row in pull.read(T + 30)] == [0.5] * 3


def test_nothing_then_nan_then_503_gives_no_counts_and_a_failure(server, database):
    with pulled(server, counters={"n": "n"}) as pull:
        assert not pull.read(T) and pull.details["never_matched"] == {"n": "n"}
        database.add("n", T + 1, "NaN")
        assert not pull.read(T + 2) and pull.details["no_counts"] == ["n"]
        server.status, server.body = 503, "Service Unavailable"
        with pytest.raises(SourceError, match="answered 503"):
            pull.read(T + 3)


@pytest.mark.parametrize(
    ("mark", "cause"),
    [({"warnings": ["store 3 is down"]}, "incomplete.*store 3"), ({"isPartial": True}, "incomplete")],
    ids=["Thanos", "VictoriaMetrics"],
)
def test_a_partial_reply_is_not_trusted_though_one_with_infos_is(server, database, mark, cause):
    database.marks = {"infos": ["a remark"]}
    with pulled(server, counters={"n": "n"}) as pull:
        pull.read(T)
        database.marks = mark
        with pytest.raises(SourceError, match=cause):
            pull.read(T)


@pytest.mark.parametrize("reads", [[0, 60], [0, 15, 17, 60]])
@pytest.mark.parametrize(
    ("at", "value", "total"),
    [(16, 9098, 200), (16, 3, 9300), (29, 9098, 9300)],
    ids=["the other replica, a moment behind", "a restart", "a small fall a scrape later"],
)
def test_a_merged_pair_of_replicas_does_not_pass_for_a_restart(server, database, reads, at, value, total):
    for time_, count in ((0, 9000), (15, 9100), (at, value), (45, 9200)):
        database.add("n", T + time_, count)
        database.add("h_bucket", T + time_, count, le="+Inf")
        database.add("g", T + time_, count)
    with pulled(server, counters={"n": "n"}, histograms={"h": "h"}, gauges={"g": "g"}) as pull:
        for now in reads:
            pull.read(T + now)
    assert pull.total("n") == pull.total("h@count") == total
    assert [row["g"] for row in pull.rows if row["g"] is not None] == [9000, 9100, value, 9200]


def test_two_replicas_that_are_both_a_moment_behind_do_not_pass_for_a_restart(server, database):
    for at, count in ((0, 9000), (15, 9100), (16, 9097), (17, 9098), (45, 9200)):
        database.add("n", T + at, count)
    with pulled(server, counters={"n": "n"}) as pull:
        pull.read(T)
        pull.read(T + 60)
    assert pull.total("n") == 200


@pytest.mark.slow
def test_a_page_past_the_servers_limit_on_samples_is_asked_for_in_parts(tmp_path):
    history = "".join(f"n_total {at} {LONG_AGO + 5 * at}\n" for at in range(1000))
    with (
        prometheus(tmp_path, history=history, flags=["--query.max-samples=100"]) as real,
        pulled(real, start="10h", counters={"n": "n_total"}) as pull,
    ):
        pull.read()
        assert pull.total("n") == 999
        pull.restart(pulled(real, counters={"n": "n_total"}, overlap="10h").settings)
        with pytest.raises(SourceError, match=r"422.*too many samples"):
            pull.read()


def test_the_beginning_is_found_on_a_server_that_refuses_ranges_past_32_days(server, database):
    def cortex(form):
        server.status = 422 if float(form.get("end", 0)) - float(form.get("start", 0)) > 32 * 86400 else 200
        return database(form)

    database.add("n", T - 50 * 86400, 3)
    server.body = cortex
    with pulled(server, counters={"n": "n"}, start="beginning") as pull:
        pull.store(next(pull.reader.read(None, T)))
    assert T - 51 * 86400 < pull.cursor["through"] < T - 49 * 86400


def test_names_may_hold_dots_as_in_prometheus_3(server, database):
    for at in range(2):
        database.add("gen_ai.calls", T + at, 3 + 5 * at, **{"service.name": "chat"})
    fields = {"service": {"type": "text", "from": "service.name"}}
    with pulled(server, counters={"n": '{"gen_ai.calls"}'}, fields=fields, start="1m") as pull:
        assert [(row["service"], row["n"]) for row in pull.read(T + 1)] == [("chat", 5)]


def test_many_series_are_caught_up_with_in_short_pages(server, database, monkeypatch):
    monkeypatch.setattr("connectors.prometheus.query_api.MANY_SERIES", 1)
    for at in range(60):
        database.add("n", T + 15 * at, at)
    with pulled(server, counters={"n": "n"}) as pull:
        pull.read(T)
        pull.read(T + 900)
    assert [len(batch.frame) for batch in pull.batches[1:]] == [8, 32, 19]


@pytest.mark.parametrize("data", ["", "[]", '{"result": [5]}', '{"result": [{"values": [1]}]}'])
def test_another_programs_reply_is_a_failure_with_a_hint(server, database, data):
    server.body = f'{{"status": "success", "data": {data}}}' if data else "[]"
    with pulled(server, counters={"n": "n"}) as pull:
        for ask in (pull.reader.probe, pull.read):
            with pytest.raises(SourceError, match="not that of Prom"):
                ask()

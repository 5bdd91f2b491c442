import json
import math
from collections import Counter

import prometheus_client
import pytest
from prometheus_client.exposition import choose_encoder

from connectors.source import SourceError
from rules.core.frame import TIME
from tests.support.servers.certificates import server_context
from tests.support.servers.pages import page
from tests.support.sources import Pull, problems, source

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with page() as served:
        yield served


def scraped(server, *pages, **keys):
    """Scrape each page in turn, with a restart of guardband before each."""
    with Pull(source(type="scrape", url=server.url, **keys)) as pull:
        for at, body in enumerate(pages):
            server.body = body + "\n"
            pull.restart()
            pull.read(1000.0 + at)
    return pull


def buckets(labels="", **counts):
    edges = {name: name[1:].replace("_", ".").replace("inf", "+Inf") for name in counts}
    return "".join(f'h_bucket{{{labels}le="{edges[name]}"}} {count}\n' for name, count in counts.items())


def observed(pull):
    found = Counter()
    for row in pull.rows:
        found[row["h@low"], row["h"]] += row["h@count"]
    return dict(found)


def test_a_counter_that_reads_100_110_3_8_rose_by_18_with_one_reset(server):
    pull = scraped(server, "n 100", "n 110", "n 3", "n 8", counters={"n": "n"})
    assert [(row[TIME], row["n"]) for row in pull.rows] == [(1001, 10), (1002, 3), (1003, 5)]
    assert pull.details["resets"] == 1


def test_a_counter_that_appears_late_counts_from_zero_and_is_named_until_then(server):
    pull = scraped(server, "n 100", "n 200", "n 300\nbad 1", counters={"bad": "bad", "n": "n"})
    assert [(row["bad"], row["n"]) for row in pull.rows] == [(0, 100), (1, 100)]
    assert [batch.details.get("never_matched") for batch in pull.batches] == [{"bad": "bad"}] * 2 + [None]


def test_a_series_that_is_missing_for_a_while_is_not_counted_again(server):
    assert scraped(server, "n 100", "", "n 105", counters={"n": "n"}).total("n") == 5


def test_a_series_that_a_restart_removed_counts_from_zero_when_it_returns(server):
    pull = scraped(server, "n 90\nbad 1", "n 5", "n 9\nbad 1", counters={"bad": "bad", "n": "n"})
    assert (pull.total("bad"), pull.total("n")) == (1, 9)


def test_a_restart_that_the_count_has_outrun_is_seen_by_the_creation_time(server):
    server.headers = {"Content-Type": "application/openmetrics-text; version=1.0.0"}
    text = "# TYPE n counter\nn_total {}\nn_created {}\n# EOF"
    pages = text.format(10, 1.7e9), text.format(12, 1.7e9), text.format(30, 1.8e9)
    pull = scraped(server, *pages, counters={"n": "n_total"})
    assert (pull.total("n"), pull.details["resets"]) == (32, 1)


def test_a_count_of_things_created_is_no_creation_time(server):
    text = "# TYPE jobs_total counter\njobs_total {}\njobs_created {}"
    assert (
        scraped(server, text.format(90, 1), text.format(91, 2), counters={"n": "jobs_total"}).total("n") == 1
    )


def test_what_strict_openmetrics_forbids_spoils_no_other_series(server):
    server.headers = {"Content-Type": "application/openmetrics-text; version=1.0.0"}
    text = (
        "# TYPE other counter\nother_total NaN\n# TYPE h histogram\n{}h_count 0\nh_sum 0\n"
        '# TYPE n counter\nn_total {} # {{trace_id="a"}} 1.0 1.7e9\n# EOF'
    )
    pages = text.format(buckets(_inf=1), 1), text.format(buckets(_inf=3), 4)
    pull = scraped(server, *pages, counters={"n": "n"}, histograms={"h": "h"})
    assert (pull.total("n"), pull.total("h@count")) == (3, 2)
    with pytest.raises(SourceError, match="cut off"):
        scraped(server, "n_total 5", counters={"n": "n"})


@pytest.mark.parametrize("selector", ['{"gen_ai.calls_total"}', "gen_ai_calls_total", "gen_ai_calls"])
def test_a_name_with_dots_is_found_on_a_real_clients_page_however_the_selector_spells_it(server, selector):
    registry = prometheus_client.CollectorRegistry()
    calls = prometheus_client.Counter("gen_ai.calls", "", registry=registry)

    def negotiated(_):
        calls.inc(5)
        write, server.headers["Content-Type"] = choose_encoder(server.asked[-1]["Accept"])
        return write(registry)

    server.body = negotiated
    with Pull(source(type="scrape", url=server.url, counters={"n": selector})) as pull:
        assert [row["n"] for row in pull.read(1000.0) + pull.read(1001.0)] == [5]


def test_a_counter_is_found_by_the_name_on_the_page_though_it_lacks_total(server):
    text = "# TYPE tgi_request_count counter\ntgi_request_count {}"
    assert (
        scraped(server, text.format(1), text.format(4), counters={"n": "tgi_request_count"}).total("n") == 3
    )


def test_a_counter_that_reads_nan_is_skipped_and_named(server):
    pull = scraped(server, "n 5", "n NaN", "n 7", counters={"n": "n"})
    assert [row["n"] for row in pull.rows] == [2]
    assert pull.batches[1].details["no_counts"] == ["n"]


def test_declared_labels_are_fields_and_the_others_are_summed_after_resets(server):
    text = 'n{{m="a",pod="1"}} {}\nn{{m="a",pod="2"}} {}\nn{{m="b"}} {}\nn {}'
    pull = scraped(
        server,
        text.format(50, 50, 1, 1),
        text.format(2, 150, 4, 2),
        counters={"n": "n"},
        fields={"model": {"type": "text", "from": "m"}},
    )
    assert {row["model"]: row["n"] for row in pull.rows} == {"a": 102, "b": 3, None: 1}


def test_a_selector_added_by_an_edit_starts_from_where_its_counter_stands(server):
    pull = scraped(server, "n 1\nbad 70", "n 2\nbad 70", counters={"n": "n"})
    pull.restart(source(type="scrape", url=server.url, counters={"n": "n", "bad": "bad"}))
    with pull:
        server.body = "n 5\nbad 71\n"
        assert [(row["n"], row["bad"]) for row in pull.read(1002.0)] == [(3, 0)]
        server.body = "n 6\nbad 72\n"
        assert [(row["n"], row["bad"]) for row in pull.read(1003.0)] == [(1, 1)]


def test_each_metric_has_rows_of_its_own_and_every_batch_the_same_columns(server):
    keys = {"counters": {"n": "n"}, "gauges": {"a": "a", "b": "b"}, "histograms": {"h": "h"}}
    pull = scraped(server, "", "n 1\na 0.1\nb NaN\n" + buckets(_1=2, _inf=2), **keys)
    counter, gauge, bucket = ({k: v for k, v in row.items() if v is not None} for row in pull.rows)
    assert counter == {TIME: 1001, "n": 1}
    assert math.isnan(gauge.pop("b")) and gauge == {TIME: 1001, "a": 0.1}
    assert bucket == {TIME: 1001, "h": 1, "h@low": -math.inf, "h@count": 2}
    assert pull.batches[0].frame.schema == pull.batches[1].frame.schema


def test_a_gauge_is_read_at_the_first_scrape_and_summed_over_undeclared_labels(server):
    pull = scraped(server, 'g{k="1"} 1\ng{k="2"} -3', 'g{k="1"} 1', gauges={"g": "g"})
    assert [row["g"] for row in pull.rows] == [-2, 1]


@pytest.mark.parametrize(
    ("pages", "expected", "resets"),
    [
        pytest.param(
            [buckets(_1=1, _2=5, _inf=5), buckets(_1_0=1, _2_0=8, _inf=9)],
            {(1, 2): 3, (2, math.inf): 1},
            0,
            id="an edge spelt 1 and then 1.0 is one bucket",
        ),
        pytest.param(
            [buckets(_1=1, _2=50, _inf=50), buckets(_1=4, _2=6, _inf=6)],
            {(-math.inf, 1): 4, (1, 2): 2},
            1,
            id="a restart resets even the buckets that have outrun their old counts",
        ),
        pytest.param(
            [buckets(_2=50, _inf=50), buckets(_1=40, _2=53, _inf=53), buckets(_1=41, _2=54, _inf=54)],
            {(-math.inf, 2): 3, (-math.inf, 1): 1},
            0,
            id="an edge that appears brings no old counts with it",
        ),
        pytest.param(
            [buckets(_1=0, _2=0, _inf=0), buckets(_1=3, _2=2, _inf=2), buckets(_1=3, _2=3, _inf=3)],
            {(-math.inf, 1): 2, (1, 2): 1},
            0,
            id="a page written while a request finished adds nothing to the total",
        ),
        pytest.param(
            ["", buckets('p="a",', _1=1, _inf=1) + buckets('p="b",', _1=2, _5=3, _inf=3)],
            {(-math.inf, 1): 3, (1, 5): 1},
            0,
            id="series with different edges are summed",
        ),
    ],
)
def test_a_histogram_gives_new_observations_by_bucket(server, pages, expected, resets):
    pull = scraped(server, *pages, histograms={"h": "h"})
    assert (observed(pull), pull.details["resets"]) == (expected, resets)


def test_the_cursor_of_10000_series_is_small(server):
    body = "\n".join(f'n{{user="user-{at}"}} {at * 7}' for at in range(10_000))
    assert len(json.dumps(scraped(server, body, counters={"n": "n"}).cursor)) < 160_000


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("n 12", "cut off"),
        ("<html>\n<b>hi</b>\n", "not in Prometheus format"),
        ("all is well\n", "not in Prometheus format"),
        ("n{a=1} 2\n", "not in Prometheus format"),
    ],
)
def test_a_page_that_is_cut_off_or_is_no_metrics_is_a_failure(server, body, cause):
    server.body = body
    with (
        Pull(source(type="scrape", url=server.url, counters={"n": "n"})) as pull,
        pytest.raises(SourceError, match=cause),
    ):
        pull.read()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "nothing would be read"),
        ({"counters": {"n": "n"}, "gauges": {"n": "m"}}, "is also a gauge"),
        ({"counters": {"n": "n"}, "fields": {"n": "text"}}, "a number"),
        ({"counters": {"n": "n"}, "time": "ts"}, "their own time"),
        ({"counters": {"n": "n"}, "start": "1d"}, "no history"),
        ({"histograms": {"h": 'h{le="1"}'}}, "all its buckets"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, cause):
    assert cause in problems(type="scrape", url="http://127.0.0.1:1", **keys)


@pytest.mark.parametrize(("host", "each"), [("localhost", True), ("[::1]", True), ("model.invalid", False)])
def test_each_replica_scrapes_a_loopback_page_for_itself(host, each):
    assert source(type="scrape", url=f"http://{host}:1/", gauges={"g": "g"}).read_by_each_replica() is each


@pytest.mark.parametrize(
    ("keys", "header", "sent"),
    [
        ({"bearer_token": "hunter2"}, "Authorization", "Bearer hunter2"),
        ({"basic_auth": {"username": "u", "password": "hunter2"}}, "Authorization", "Basic dTpodW50ZXIy"),
        ({"headers": {"X-Scope-OrgID": "hunter2"}}, "X-Scope-OrgID", "hunter2"),
    ],
)
def test_credentials_are_sent_and_never_repeated(server, keys, header, sent):
    server.status, server.body = 400, "hunter2 is unknown"
    with (
        Pull(source(type="scrape", url=server.url, gauges={"g": "g"}, **keys)) as pull,
        pytest.raises(SourceError, match=r"answered 400: \*\*\* is unknown"),
    ):
        pull.read()
    assert server.asked[0][header] == sent


def test_a_server_with_a_private_certificate_is_trusted_only_through_its_ca_file(tmp_path):
    tls = server_context(tmp_path, "ca")
    with page("g 1\n", tls=tls) as server:
        keys = {"type": "scrape", "url": server.url, "gauges": {"g": "g", "typo": "gg"}}
        with Pull(source(**keys, ca_file="ca.pem"), tmp_path) as pull:
            assert pull.reader.probe() == "g: 1 series, typo: nothing matches gg"
        with Pull(source(**keys)) as pull, pytest.raises(SourceError, match="CERTIFICATE_VERIFY_FAILED"):
            pull.read()
        with (
            Pull(source(**keys, ca_file="none.pem"), tmp_path) as pull,
            pytest.raises(SourceError, match="ca_file"),
        ):
            pull.read()

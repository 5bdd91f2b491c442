import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.harm import events, rules
from tests.support.programs import eventually, program
from tests.support.servers.prometheus import prometheus
from tests.support.servers.receivers import pagerduty

pytestmark = pytest.mark.slow

HOSTILE = ["<!channel>", "=1+1", 'a"b\nc\\', "ü" * 300 + "1", "ü" * 300 + "2", "", "(unknown)", "nul\0l"]


def samples(d):
    page = d.http.get("/metrics").text
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    found = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in found}) == len(found)
    return found


def test_metrics_pass_promtool_and_agree_with_the_status_whatever_the_slices_are_called(store, start):
    fields = {"bad": "bool", "region": "text", "userTier": "text", "job": "text"}
    source = {"fields": fields, "truth": {"fields": {"late": "bool"}, "sampling": "random"}}
    with pagerduty() as pager:
        constraint = {"by": ["region", "userTier", "job"], "notify": ["oncall"]}
        d = start(rules(source, constraint, receivers={"oncall": pager.receiver}, store=store))
        assert samples(d)
        for region in HOSTILE:
            d.post("chat", events(30, bad=True, region=region, userTier="gold", job="x") + events(1, bad="?"))
        rows = [row for row in d.judged()["constraints"] if row["n"]]
        found = samples(d)
    assert [row["verdict"] for row in rows] == ["violated"] * len(HOSTILE)
    row = next(row for row in rows if row["slice"]["region"] == HOSTILE[2])
    mine = {s.name: s for s in found if s.labels.get("region") == HOSTILE[2]}
    assert mine["guardband_verdict"].labels.items() >= {"verdict": "violated", "slice_job": "x"}.items()
    names = ("estimate", "lower_bound", "upper_bound", "window_events", "limit")
    assert [mine[f"guardband_{name}"].value for name in names] == [1, row["lower"], row["upper"], 30, 0.05]
    assert [s.value for s in found if s.name == "guardband_unreadable_values_total"] == [len(HOSTILE)]
    ids = {s.name: s.value for s in found if s.name.startswith("guardband_ids")}
    assert ids["guardband_ids"] == 31 * len(HOSTILE)
    assert 100_000 <= ids["guardband_ids_limit"] <= 2 * 10**9  # as many as this disk has room for


def test_past_the_limit_on_series_the_worst_are_listed_and_the_rest_counted(start):
    d = start(rules(constraint={"by": ["region"]}, limits={"metric_series": 3}))
    d.post("chat", [row for n in range(20) for row in events(30, bad=n == 19, region=f"r{n}")])
    d.judged()
    found = samples(d)
    listed = [s.labels for s in found if s.name == "guardband_verdict"]
    assert (len(listed), listed[0]["region"], listed[0]["verdict"]) == (3, "r19", "violated")
    assert [s.value for s in found if s.name == "guardband_series_omitted"] == [17]
    assert sum(s.value for s in found if s.name == "guardband_series") == 20


def test_a_real_prometheus_scrapes_the_daemon(start, tmp_path):
    d = start(rules())
    d.post("chat", events(100, bad=True))
    with prometheus(tmp_path, f"127.0.0.1:{d.port}", every="1s") as server:
        (found,) = eventually(lambda: server.query('guardband_verdict{verdict="violated"} == 1'))
        assert found["metric"]["constraint"] == "harm"

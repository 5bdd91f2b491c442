import gzip
import json

import pytest

from monitor.store.sources.chart_samples import history
from tests.support.clock import set_clock
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty
from tests.support.stores.old_store import STORES, WAITING, environment

pytestmark = pytest.mark.slow


def picked(rows, *keys):
    return sorted(([row[key] for key in keys] for row in rows), key=str)


def test_the_earliest_store_of_format_1_opens_with_everything_in_it(start, tmp_path, monkeypatch):
    folder = STORES / "0001"
    was = json.loads((folder / "status.json").read_text())
    (tmp_path / "guardband.db").write_bytes(gzip.decompress((folder / "guardband.db.gz").read_bytes()))
    set_clock(monkeypatch, was["made_at"] + 120)
    with pagerduty() as pager:
        for name, value in environment(pager).items():
            monkeypatch.setenv(name, value)
        d = start((folder / "guardband.yaml").read_text())
        eventually(lambda: was["unsent"] in pager.open)
        eventually(lambda: not any(source["error"] for source in d.status()["sources"].values()))
        now = d.judged()

        series = ("name", "slice", "verdict", "n", "estimate")
        new, old = (picked(status["constraints"], *series) for status in (now, was))
        assert new == [[*same, pytest.approx(estimate)] for *same, estimate in old]
        incident = ("key", "opened_at", "closed_at", "proof", "actions")
        assert picked(now["incidents"], *incident) == picked(was["incidents"], *incident)
        assert any(one["closed_at"] is None for one in now["incidents"])
        assert picked(now["silences"], "id") == picked(was["silences"], "id") != []
        assert d.http.get("/v1/switches/serving/allow?model=v0").status_code == 403
        assert "operator" in {entry["who"] for entry in d.get("/v1/log")["entries"]}
        with d.inside.database.read() as connection:
            samples = connection.execute(history.select().where(history.c.at <= was["made_at"])).all()
        assert {sample.name for sample in samples} == {row["name"] for row in was["constraints"]} - {"quiet"}

        assert d.http.post("/v1/sources/late/events", **WAITING).json()["repeated"]
        d.post("late", [{"id": 0, "user": "u0"}, {"id": "early", "user": "u1"}])
        d.post("late", [{"id": n, "bad": False} for n in (*range(40, 100), "waiting")], "labels")
        late = d.judged()["sources"]["late"]
        assert (late["accepted"], late["labels"]["joined"], late["labels"]["waiting"]) == (102, 102, 0)
        queue = d.http.post("/v1/sources/audited/audits", json={"count": 100}).json()["audits"]
        assert len(queue) == was["sources"]["audited"]["labels"]["drawn"] - 5 > 0

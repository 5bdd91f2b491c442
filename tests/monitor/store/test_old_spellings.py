"""A store of format 1 whose text was kept as it came.

It holds 20 events of model `1.0` for each of the tiers `1.0` (one of them bad, which killed it), `1` and
`North Side` with a no-break space, five labels, a silence, and two kills that differ only in spelling.
"""

import gzip
import time
from pathlib import Path

import pytest

from monitor.store.acting import silences
from tests.monitor.store.test_released_store import restore
from tests.support.clock import set_clock

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).with_name("old_spellings")
MADE_AT = 1_798_913_776


def test_stored_slices_and_kills_take_the_new_spelling(store, start, tmp_path, monkeypatch):
    (saved := tmp_path / "saved.db").write_bytes(gzip.decompress((FOLDER / "guardband.db.gz").read_bytes()))
    restore(store, tmp_path, saved)
    set_clock(monkeypatch, MADE_AT + 120)
    d = start((FOLDER / "guardband.yaml").read_text() + f"store: {store}\n")
    status = d.judged()

    stopped = [kill["slice"] for kill in status["switches"][0]["slices"]]
    assert stopped == [{"model": "1.0", "tier": "1"}, {"model": "v7", "tier": "true"}]
    for query in ("model=1.0&tier=1.0", "model=1.0&tier=1", "model=%20v7%0A&tier=TRUE"):
        assert d.http.get(f"/v1/switches/serving/allow?{query}").status_code == 403
    with d.inside.database.read() as connection:  # By PostgreSQL's clock, the silence has expired.
        assert [one.slice for one in silences.active(connection, time.time())] == [{"tier": "1"}]
    assert [one["slice"] for one in status["incidents"]] == [stopped[0]]
    points = d.get("/v1/history", constraint="harm", slice=["model=1.0", "tier=North Side"])["points"]
    assert points[0]["n"] == 20 and points[0]["at"] < time.strftime("%FT%TZ", time.gmtime(MADE_AT + 1))
    assert "private" not in str(status) and status["sources"]["chat"]["reasons"]

    event = {"model": "1.0", "tier": "North Side", "bad": False, "score": 0}
    d.post("chat", [event | {"id": arm, "arm": arm} for arm in ("a|b", 3)])
    d.post("chat", [{"id": f"2-{n}", "wrong": False} for n in range(5, 19)], "labels")
    d.judged()
    counted = {name: d.series(name, tier="North Side")["n"] for name in ("harm", "errors", "against")}
    assert counted == {"harm": 22, "errors": 19, "against": 22}
    assert d.series("apart")["details"]["groups"]["North Side|3"]["n"] == 11
    assert d.series("leak", tier="1")["verdict"] == "violated"
    assert d.series("leak", tier="1.0")["n"] == 20  # the other spelling's evidence is kept beside it

    act = {"name": "ada", "reason": "mended", "slice": {"model": "1.0", "tier": "1.0"}}
    assert len(d.http.post("/v1/switches/serving/release", json=act).json()["resolved"]) == 1
    assert d.http.get("/v1/switches/serving/allow?model=1.0&tier=1").status_code == 200

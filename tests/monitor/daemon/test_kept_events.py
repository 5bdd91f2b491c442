"""Kept and waiting events in the store, through the daemon."""

import shutil
import time

import pytest

from monitor.daemon.read_kept_events import open_kept
from monitor.daemon.sources.connect_pipeline_to_store import cache_folder, remove_unused_caches
from monitor.engine.join.log import segment_list
from monitor.store.sources import checkpoints
from rules.core.frame import REF

pytestmark = pytest.mark.slow

TRUTH = {"fields": {"bad": "bool"}, "sampling": "random"}
FILE = {
    "cache": {"folder": "cache"},
    "sources": {"chat": {"type": "http", "id": "id", "fields": {"topic": "text"}, "truth": TRUTH}},
    "constraints": [{"name": "harm", "source": "chat", "mean": "bad", "at_most": "50%", "by": ["topic"]}],
}


def test_events_wait_in_the_store_outlive_their_cache_and_can_be_read_with_their_labels(
    start, store, monkeypatch
):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 100)
    d, events = start(FILE | {"store": store}), [{"id": n, "topic": "ab"[n % 2]} for n in range(1050)]
    d.post("chat", events[:1000])
    d.judged()
    d.post("chat", events[990:])
    d.post("chat", [{"id": n, "bad": n < 10} for n in range(0, 1050, 3)], "labels")
    assert d.judged()["sources"]["chat"]["kept"]["events"] == 1050
    folder = cache_folder(d.inside.database, d.inside.config)
    assert folder.stat().st_mode & 0o077 == 0
    d.stop()
    shutil.rmtree(folder)
    d.start()
    d.post("chat", events[:100])
    d.post("chat", [{"id": n, "bad": n < 10} for n in range(1050)], "labels")
    source = d.judged()["sources"]["chat"]
    assert (source["accepted"], source["duplicates"], source["labels"]["joined"]) == (1050, 110, 1050)
    assert [d.series("harm", topic=topic)["n"] for topic in "ab"] == [525, 525]
    assert f"1,050 kept, back to {source['kept']['since']}" in " ".join(d.cli("status").stdout.split())
    with open_kept(d.inside.database, d.inside.config, "chat") as kept:
        assert kept.read()[REF].to_pylist() == [str(n) for n in range(1050)]
        rows = kept.read(labelled=True).to_pylist()
    assert sorted((int(row[REF]), row["topic"], row["bad"]) for row in rows) == [
        (n, "ab"[n % 2], n < 10) for n in range(1050)
    ]
    remove_unused_caches(d.inside.database, d.inside.config, ["chat"])
    assert list((folder / "chat").iterdir())
    remove_unused_caches(d.inside.database, d.inside.config, [])
    assert not list(folder.iterdir())


def test_making_a_large_cache_again_is_no_hang(start, monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 100)
    d = start(FILE)
    d.post("chat", [{"id": n} for n in range(1000)])
    d.judged()
    d.stop()
    shutil.rmtree(d.folder / "cache")
    fetch, stalls = checkpoints.fetch, []

    def slowly(*arguments):
        time.sleep(0.05)
        stalls.extend(worker.stalled() for worker in d.inside._supervisor.source_workers.values())
        return fetch(*arguments)

    monkeypatch.setattr(checkpoints, "fetch", slowly)
    d.start().post("chat", [{"id": 0}])
    assert d.judged()["sources"]["chat"]["duplicates"] == 1
    assert len(stalls) >= 15
    assert min(stalls[-10:]) < 0.5

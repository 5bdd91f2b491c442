"""The store of release 4860154 opens whole, and damage to a store is loud."""

import contextlib
import dataclasses
import hashlib
import re
import socket
import sqlite3
import time
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
import yaml
from alembic import command
from alembic.config import Config

from monitor.config import load
from monitor.engine.join.log import segment_list
from monitor.engine.source_pipeline import SourcePipeline
from monitor.store import migrate
from monitor.store.acting import silences
from monitor.store.database import Database
from monitor.store.sources import checkpoints as state
from monitor.store.sources import cursors
from rules.spec.settings_base import Settings
from rules.state import StateError
from tests.support.clock import set_clock
from tests.support.programs import ROOT, eventually
from tests.support.servers.receivers import pagerduty, webhook
from tests.support.stores import released_store
from tests.support.stores.released_store import FOLDER, PULLED, UNJUDGED, WHO

pytestmark = pytest.mark.slow

WAS = released_store.recorded()
RETIRED = ("*/evidence/flow/*", "*/evidence/units/*", "*/evidence/speakers/*", "*/evidence/creep/*")
"""Patterns of the parts that the migration drops on purpose, since nothing needs them any more."""


def picked(rows, *keys):
    return sorted(([row[key] for key in keys] for row in rows), key=str)


def restore(url, folder, saved=None):
    """Put the release's rows into an empty store, in the release's own tables."""
    old = sa.create_engine(f"sqlite:///{saved or released_store.unpack(folder / 'released.db')}")
    with Database(url, folder) as database, database.write() as connection, old.connect() as reading:
        alembic = Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(ROOT / "monitor" / "store" / "migrations"))
        command.upgrade(alembic, "0001")
        (theirs := sa.MetaData()).reflect(reading)
        (ours := sa.MetaData()).reflect(connection)
        for name in theirs.tables.keys() - {migrate.VERSION_TABLE}:
            table = ours.tables[name]
            for row in reading.execute(theirs.tables[name].select()).mappings():
                connection.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
            if database.shared and (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(name, serial.name)
                connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    old.dispose()


@pytest.fixture
def services(monkeypatch):
    """The receivers, two minutes after the store was made. The pulled sources refuse connections."""
    set_clock(monkeypatch, WAS["made_at"] + 120)
    with pagerduty() as pager, webhook() as edge, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        env = dict.fromkeys(("MLFLOW", "SCRAPE", "PROMETHEUS"), f"http://{address}") | {"KAFKA": address}
        for name, value in (
            WAS["env"] | env | {"PAGER": pager.receiver["url"], "EDGE": edge.receiver["url"]}
        ).items():
            monkeypatch.setenv(name, value)
        yield pager, edge


def rules(**more):
    file = yaml.safe_load((FOLDER / "guardband.yaml").read_text())
    for name in PULLED:
        file["sources"][name] |= {"per_replica": False, "timeout": "300ms", "every": "1h"}
    return file | more


def stored_cursors(url, folder):
    with Database(url, folder) as database, database.read() as connection:
        return dict(connection.execute(sa.select(cursors.cursors.c.source, cursors.cursors.c.cursor)).all())


def test_it_opens_with_everything_in_it_and_goes_on_after_a_restart(
    store, start, services, tmp_path, monkeypatch
):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 30)  # so that its waiting events move to disk
    pager, edge = services
    restore(store, tmp_path)
    before = stored_cursors(store, tmp_path)
    d = start(rules(store=store))
    eventually(lambda: WAS["unsent"] in pager.open)
    d.judged()
    d.stop()
    d.start()  # on what the migration wrote
    now = d.judged()
    with d.inside.database.read() as connection:
        assert any("events/sealed/" in name for name in state.load(connection, "late", join=True))
        # The status goes by the database's clock, and PostgreSQL's has not been turned back.
        silenced = [[one.id] for one in silences.active(connection, time.time())]

    new, old = (picked(status["constraints"], "name", "slice", "n", "estimate") for status in (now, WAS))
    unjudged = {"scrape-sum"}  # a few more of its readings waited in the inbox
    assert new == [
        [name, values, pytest.approx(n, abs=5 * (name in unjudged)), pytest.approx(estimate)]
        for name, values, n, estimate in old
    ]
    incident = ("key", "opened_at", "closed_at", "proof")
    assert picked(now["incidents"], *incident) == picked(WAS["incidents"], *incident)
    violated = [
        [row for row in status["constraints"] if row["verdict"] == "violated"] for status in (now, WAS)
    ]
    assert picked(violated[0], "name", "slice") == picked(violated[1], "name", "slice") != []
    assert silenced == picked(WAS["silences"], "id") != []
    assert "operator" in {entry["who"] for entry in d.get("/v1/log")["entries"]}
    after = stored_cursors(store, tmp_path)
    assert before.keys() == after.keys() == set(PULLED)
    assert all(after[name] == before[name] for name in set(PULLED) - {"file"})  # whose file is absent

    assert d.http.get("/v1/switches/serving/allow?model=v0").status_code == 403
    assert not edge.requests
    d.http.post("/v1/switches/serving/release?model=v0", json=WHO).raise_for_status()
    eventually(lambda: [request.json["type"] for request in edge.requests] == ["switch.released"])

    assert d.http.post("/v1/sources/late/events", **UNJUDGED).json()["repeated"]
    d.post("late", [{"id": 0, "user": "u0"}, {"id": "early", "user": "u1"}])
    d.post("late", [{"id": n, "bad": False} for n in (*range(40, 100), "unjudged")], "labels")
    late = d.judged()["sources"]["late"]
    assert (late["accepted"], late["labels"]["joined"], late["labels"]["waiting"]) == (102, 102, 0)
    queue = d.http.post("/v1/sources/audited/audits", json={"count": 100}).json()["audits"]
    assert len(queue) == WAS["sources"]["audited"]["labels"]["drawn"] - 8 > 0  # 5 answered, 3 leased


@pytest.mark.parametrize(("early", "told"), [(False, ["engaged", "released"]), (True, ["released"])])
def test_an_upgrade_calls_an_added_enforcer_only_if_the_old_version_would_have(
    start, services, tmp_path, early, told
):
    with contextlib.closing(sqlite3.connect(released_store.unpack(tmp_path / "guardband.db"))) as old, old:
        old.execute("DELETE FROM parts WHERE name = 'enlisted' AND ?", (early,))
    with webhook() as added:
        file = rules()
        file["receivers"]["added"] = added.receiver
        file["switches"]["serving"]["enforce"].append("added")
        d = start(file)
        eventually(lambda: early or added.bodies)
        d.http.post("/v1/switches/serving/release?model=v0", json=WHO).raise_for_status()
        eventually(lambda: added.bodies and added.bodies[-1]["type"] == "switch.released")
    assert [body["type"].removeprefix("switch.") for body in added.bodies] == told


def test_a_move_to_named_feeds_waits_for_the_upgrade_and_loses_no_waiting_event(start, services, tmp_path):
    restore("sqlite:///guardband.db", tmp_path)
    moved = rules()
    moved["sources"]["late"]["truths"] = {"judge": moved["sources"]["late"].pop("truth")}
    d = start(moved)
    eventually(lambda: "move it under `truths`" in (d.status()["sources"]["late"]["error"] or ""))
    for file in (rules(), moved):
        d.reload(file)
        d.judged()
    d.post("late", [{"id": n, "bad": False} for n in range(40, 100)], "labels/judge")
    assert d.judged()["sources"]["late"]["truths"]["judge"]["joined"] == 100


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The file, and each source's parts."""
    config = load(FOLDER / "guardband.yaml", secrets=False)
    path = released_store.unpack(tmp_path_factory.mktemp("released") / "guardband.db")
    with contextlib.closing(sqlite3.connect(path)) as database:
        query = "SELECT name, blob FROM parts WHERE source = ?"
        return config, {source: dict(database.execute(query, (source,))) for source in config.sources}


def loaded(config, source, parts, only=None):
    constraints = [rule for rule in config.constraints if only in (None, rule.name)]
    pipeline = SourcePipeline(source, config.sources[source], constraints, config.evaluate_every, live=True)
    assert pipeline.load(parts, WAS["made_at"]) == []
    return pipeline


def contents(value, seen):
    """All the data that can be reached from an object, but for its notes of what was saved."""
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).digest() if value.dtype != object else value.tolist()
    if isinstance(value, pa.Table):
        return repr(value.to_pydict())
    if isinstance(value, dict):
        return [(str(key), contents(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [contents(item, seen) for item in value]
    if isinstance(value, str | int | float):
        return repr(value)
    ours = type(value).__module__.startswith(("rules.", "monitor.")) and not isinstance(value, Settings)
    if not ours or id(value) in seen:
        return None
    seen.add(id(value))
    names = [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
    notes = ("saved", "checkpoint", "deleted", "segments")
    return [contents(getattr(value, name), seen) for name in names if not name.endswith(notes)]


def test_losing_any_one_part_changes_what_is_loaded(released):
    """So this fails as soon as the code, or a migration, ignores a part."""
    config, sources = released
    ignored, tried = [], 0
    for source, parts in sources.items():
        groups = {}
        for name in parts:
            groups.setdefault(name.split("/")[1] if name.startswith("watch/") else "", []).append(name)
        for constraint, names in groups.items():

            def state_of(kept, source=source, parts=parts, constraint=constraint):
                return contents(
                    loaded(config, source, {name: parts[name] for name in kept}, constraint), set()
                )

            whole = state_of(names)
            assert whole == state_of(names)
            for lost in names:
                tried += 1
                with contextlib.suppress(StateError):
                    if state_of(name for name in names if name != lost) == whole and not is_empty(
                        lost, parts
                    ):
                        ignored.append(f"{source}/{lost}")
    assert tried > 250
    assert [name for name in ignored if not is_retired(name)] == []


def is_retired(name):
    return any(fnmatchcase(name, pattern) for pattern in RETIRED)


def is_empty(name, parts):
    """Whether the part says only what a fresh start assumes."""
    return name.endswith("/start/0") or parts[name] == b'[{"events":0,"rejected":0,"rejected_labels":0},{}]'


def migrated(config, source, parts):
    changed = loaded(config, source, parts).dump()
    return {name: blob for name, blob in (parts | changed).items() if blob is not None}


def test_once_migrated_any_lost_part_is_an_error_that_names_it(released):
    config, sources = released
    for source, old in sources.items():
        parts = migrated(config, source, old)
        assert migrated(config, source, parts).keys() == parts.keys()
        pipeline = SourcePipeline(
            source, config.sources[source], config.constraints, config.evaluate_every, live=True
        )
        for lost in parts:
            with pytest.raises(StateError, match="lacks the part") as error:
                pipeline.load({name: blob for name, blob in parts.items() if name != lost}, WAS["made_at"])
            assert repr(lost) in str(error.value)


def test_any_renamed_or_corrupt_part_is_an_error(released):
    config, sources = released
    for source, parts in sources.items():
        current = [name for name in parts if not is_retired(name)]
        # One of each sort, under its own constraint.
        for name in {name.split("/", 3)[-1].rstrip("-0123456789"): name for name in current}.values():
            only = name.split("/")[1] if name.startswith("watch/") else ""
            renamed = re.sub(r"([^/]+(/[-\d]+)?)$", r"x_\1", name, count=1)
            for damaged in ({renamed: parts[name]}, {name: b"\x00damaged"})[: 1 if "/start/" in name else 2]:
                with pytest.raises(StateError):
                    loaded(config, source, damaged, only)
                    pytest.fail(f"{source}: {list(damaged)} was taken")


def test_a_daemon_with_a_lost_part_says_so_and_loses_nothing(start, tmp_path):
    with webhook() as hook:
        harm = {
            "name": "harm",
            "source": "chat",
            "mean": "bad",
            "at_most": "50%",
            "hard": True,
            "notify": "team",
        }
        sources = {"chat": {"type": "http", "fields": {"bad": "bool"}}}
        d = start({"sources": sources, "constraints": [harm], "receivers": {"team": hook.receiver}})
        d.post("chat", [{"bad": False}] * 500)
        d.judged()
        d.stop()
        with Database("sqlite:///guardband.db", tmp_path) as database:
            with database.write() as connection:
                parts = state.load(connection, "chat", join=True)
                lost = next(name for name in parts if name.endswith("/evidence/state/0"))
                state.save(connection, "chat", {lost: None})
            d.start()
            d.post("chat", [{"bad": False}] * 100)
            eventually(lambda: any(lost in request.json["summary"] for request in hook.requests))
            assert lost in d.status()["sources"]["chat"]["error"]
            assert d.http.post("/v1/gate").status_code == 412
            with database.write() as connection:
                assert state.load(connection, "chat", join=True) | {lost: parts[lost]} == parts
                state.save(connection, "chat", {lost: parts[lost]})
        eventually(lambda: d.series("harm")["n"] == 600)

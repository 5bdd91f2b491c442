import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from monitor.config import load
from monitor.config.server_settings import Retention
from monitor.store import idempotency_keys, probe, retention
from monitor.store.acting.incidents import incidents
from monitor.store.database import Database
from monitor.store.migrate import VERSION_TABLE, migrate, newest, version
from monitor.store.sources import checkpoints, cursors, inbox, leases
from monitor.store.table_metadata import all_tables
from rules.core.errors import InputError
from rules.core.quantities import DAY
from tests.support.daemon import Daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def database(store):
    with Database(store) as opened:
        migrate(opened)
        yield opened


def renew(database, replica, names, held=None, lease=60):
    with database.write() as connection:
        return leases.renew(connection, replica, names, held or {}, lease)


def count(database, table):
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def batch(received=1.0, rows=1):
    return inbox.row("chat", "events", received, pa.table({"bad": [1.0] * rows}), {})


def test_the_migrations_make_the_tables_that_the_code_declares(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, all_tables()) == []


def test_a_write_that_fails_leaves_nothing_and_a_read_sees_one_moment(database):
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        inbox.append(connection, [batch()])
        raise ZeroDivisionError
    with database.read() as reading:
        assert inbox.backlogs(reading) == {}
        with database.write() as writing:
            inbox.append(writing, [batch()])
        assert inbox.backlogs(reading) == {}
    assert count(database, inbox.inbox) == 1


def test_a_store_from_a_newer_version_is_refused_and_untouched(tmp_path):
    file = tmp_path / "guardband.db"
    with sqlite3.connect(file) as connection:
        connection.execute(f"CREATE TABLE {VERSION_TABLE} AS SELECT '9999' AS version_num")
    before = file.read_bytes()
    refused = Daemon(tmp_path, rules()).cli("run")
    assert refused.returncode == 2
    assert "newer guardband" in refused.stderr
    assert file.read_bytes() == before


def test_a_batch_that_commits_after_a_later_one_is_still_found(postgresql):
    with Database(postgresql.database()) as database:
        migrate(database)
        with database.write() as slow:
            inbox.append(slow, [batch(received=1.0)])
            with database.write() as quick:
                inbox.append(quick, [batch(received=2.0)])
            with database.write() as tick:
                (seen,) = inbox.waiting(tick, "chat", 9.0, 10)
                inbox.remove(tick, [seen.id])
        with database.read() as connection:
            assert [row.received for row in inbox.waiting(connection, "chat", 9.0, 10)] == [1.0]


def test_a_lease_is_kept_until_its_holder_leaves_and_then_fences_it_off(database):
    first = renew(database, "a", ["chat"]).held
    assert renew(database, "b", ["chat"]).held == {}
    assert renew(database, "a", ["chat"], first).held == first
    with database.write() as connection:
        leases.leave(connection, "a")
    assert renew(database, "b", ["chat"]).held["chat"] > first["chat"]
    with pytest.raises(checkpoints.Fenced), database.write() as connection:
        checkpoints.fence(connection, "chat", first["chat"])
    assert renew(database, "a", ["chat"], first).held == {}


def test_a_restarted_replica_takes_its_own_lease_back_at_once(database):
    before = renew(database, "a", ["chat"]).held
    renew(database, "b", ["chat"])
    assert renew(database, "a", ["chat"]).held["chat"] > before["chat"]


def test_sources_spread_over_replicas_as_they_join(database):
    names, held = [f"s{n}" for n in range(6)], {"a": {}, "b": {}, "c": {}}
    for replica in [*held] * 6:
        held[replica] = renew(database, replica, names, held[replica]).held
    assert [len(some) for some in held.values()] == [2, 2, 2]
    assert sorted(name for some in held.values() for name in some) == names


def test_a_replica_with_an_older_file_removes_no_source_of_the_others(database):
    renew(database, "new", ["chat", "added"])
    assert renew(database, "old", ["chat"]).removed == []
    assert renew(database, "new", ["chat"]).removed == ["added"]


def test_a_replica_that_froze_inside_its_commit_loses_its_locks_and_its_lease(postgresql):
    url = postgresql.database()
    with Database(url, replica="a") as frozen, Database(url, replica="b") as other:
        migrate(other)
        epoch = renew(frozen, "a", ["chat"], lease=1).held["chat"]
        with pytest.raises(sa.exc.OperationalError), frozen.write() as connection:
            checkpoints.fence(connection, "chat", epoch, revision=7)
            eventually(lambda: renew(other, "b", ["chat"], lease=1).held)
        with other.read() as connection:
            assert checkpoints.head(connection, "chat").revision == 0


def test_of_two_readers_at_one_cursor_only_the_first_is_stored(database):
    place = cursors.FeedKey("chat", "events", "")
    with database.write() as connection:
        at = cursors.begin(connection, place, "file", 0.0).version
        cursors.advance(connection, place, at, cursor="1")
        with pytest.raises(checkpoints.Fenced):
            cursors.advance(connection, place, at, cursor="2")
        assert cursors.begin(connection, place._replace(replica="a"), "file", 0.0).cursor == "1"
        assert cursors.begin(connection, place._replace(replica="b"), "file", 0.0).cursor is None
        assert cursors.begin(connection, place._replace(replica="a"), "sql", 0.0).cursor is None


def test_retention_deletes_only_what_is_old_and_finished(database):
    now, old = time.time(), time.time() - 500 * DAY
    renew(database, "a", ["chat"])
    ends = {"open": None, "old": old, "recent": now}
    with database.write() as connection:
        common = {"source": "chat", "name": "harm", "opened_at": old, "record": {}}
        connection.execute(
            incidents.insert(), [common | {"key": k, "closed_at": at} for k, at in ends.items()]
        )
        times = [now] + [old] * 6000
        kept = [
            {"key": b"%d" % n, "fingerprint": b"", "received": at, "reply": {}} for n, at in enumerate(times)
        ]
        idempotency_keys.add(connection, kept)
        inbox.append(
            connection, [batch(old), batch(old) | {"set_aside": True}, batch(old) | {"source": "gone"}]
        )
    retention.prune(database, Retention(), now)
    with database.read() as connection:
        assert set(connection.scalars(sa.select(incidents.c.key))) == {"open", "recent"}
        assert len(inbox.waiting(connection, "chat", now, 10)) == 1
    assert count(database, idempotency_keys.receipts) == count(database, inbox.inbox) == 1


def test_a_sqlite_file_gives_back_the_space_that_a_backlog_took(tmp_path):
    with Database("sqlite:///guardband.db", tmp_path) as database:
        migrate(database)
        with database.write() as connection:
            inbox.append(connection, [batch(rows=250_000)] * 4)  # One large batch would be compressed.
            connection.execute(inbox.inbox.delete())
            before = retention.size(connection)
        for _ in range(4):
            retention.prune(database, Retention(), time.time())
        with database.read() as connection:
            assert retention.size(connection) < before / 4


def test_only_its_owner_can_read_a_new_sqlite_store(tmp_path):
    with Database("sqlite:///guardband.db", tmp_path) as database:
        migrate(database)
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_probe_creates_nothing_and_shows_no_password(tmp_path):
    assert "will be created" in probe(load(Daemon(tmp_path, rules()).file, secrets=True))
    assert not (tmp_path / "guardband.db").exists()
    closed = Daemon(tmp_path, rules())
    closed.write(rules(store=f"postgresql://me:hunter2@127.0.0.1:{closed.port}/x"))
    with pytest.raises(InputError, match="cannot use the store") as failure:
        probe(load(closed.file, secrets=True))
    assert "hunter2" not in str(failure.value)


def test_a_backup_taken_while_posts_arrive_restores_a_working_store(store, start, tmp_path):
    d = start(rules(store=store))
    d.post("chat", first := events(100, bad=True))
    (incident,) = d.judged()["incidents"]
    with ThreadPoolExecutor() as pool:
        backing = pool.submit(d.cli, "backup", "--to", "copy.db")
        while not backing.done():
            d.post("chat", events(10, bad=True))
            time.sleep(0.05)
    assert backing.result().returncode == 0, backing.result().stderr
    assert (tmp_path / "copy.db").stat().st_mode & 0o077 == 0
    restored = start(rules(store=f"sqlite:///{tmp_path}/copy.db"), "restored")
    restored.post("chat", first)
    status = restored.judged()
    assert [one["key"] for one in status["incidents"]] == [incident["key"]]
    assert status["sources"]["chat"]["duplicates"] == 100
    assert status["constraints"][0]["n"] == status["sources"]["chat"]["accepted"] >= 100


def test_a_move_to_postgresql_keeps_evidence_incidents_switches_and_the_inbox(postgresql, start, tmp_path):
    acting = {"switches": {"serving": {"mode": "approval"}}}
    old = start(rules(**acting))
    old.post("chat", events(100, bad=True))
    (incident,) = old.judged()["incidents"]
    who = {"name": "kim", "reason": "moving"}
    assert old.http.post("/v1/switches/serving/engage", json=who).is_success
    old.reload(rules(evaluate_every="100y", **acting))
    old.post("chat", events(7))
    url, move = postgresql.database(), ("move", "--from", tmp_path / "guardband.db")
    new = Daemon(tmp_path / "new", rules(store=url, **acting))
    assert "another guardband is running" in new.cli(*move).stderr
    old.stop()
    assert new.cli(*move).returncode == 0
    assert "already holds" in new.cli(*move).stderr

    moved = start(rules(store=url, **acting), "new")
    moved.post("chat", events(3))
    status = moved.judged()
    assert status["constraints"][0]["n"] == 110
    assert [one["key"] for one in status["incidents"]] == [incident["key"]]
    assert moved.http.get("/v1/switches/serving/allow").status_code == 403
    assert moved.http.post("/v1/switches/serving/release", json=who).is_success
    assert version(moved.inside.database) == newest()

"""A replica of release 4860154 that still runs while a newer one migrates their PostgreSQL store.

It is played by plain connections, which send the statements that the release sends.
"""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command
from alembic.config import Config
from psycopg.types.json import Json

from monitor.model.kill import slice_key
from monitor.store.database import Database
from tests.support.harm import events, rules
from tests.support.programs import ROOT, eventually

pytestmark = pytest.mark.slow

WHO = {"name": "ada", "reason": "unsafe"}
KILL = {"key": "k", "switch": "serving", "slice": {"region": "1.0"}, "engaged": True, "since": 1.0}
KILL |= {"who": "ada", "reason": "unsafe", "incidents": [], "enforced": []}
SILENCE_KEYS = {"id", "constraint", "slice", "until", "who", "reason"}


@pytest.fixture
def url(postgresql):
    """A store of format 1 with an engaged kill, whose source an old replica holds."""
    url = postgresql.database()
    with Database(url) as database, database.write() as connection:
        alembic = Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(ROOT / "monitor" / "store" / "migrations"))
        command.upgrade(alembic, "0001")
    with psycopg.connect(url) as old:
        old.execute("INSERT INTO latches VALUES (%s, %s)", (slice_key("serving", KILL["slice"]), Json(KILL)))
        old.execute("INSERT INTO replicas VALUES ('old', 1e12, %s)", (Json(["chat"]),))
        old.execute(
            "INSERT INTO sources (name, holder, epoch, revision, report) VALUES ('chat', 'old', 1, 0, '{}')"
        )
    return url


@pytest.fixture
def old(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def file(url):
    harm = {"by": ["region"], "hard": True, "kill": "serving"}
    return rules(constraint=harm, store=url, switches={"serving": {"mode": "approval", "by": ["region"]}})


def killed_regions(old):
    """The release passes each record's keys to a constructor, so one more key would leave it stale."""
    kills = [record for _, record in old.execute("SELECT place, record FROM latches")]
    assert all(kill.keys() == KILL.keys() for kill in kills)
    assert all(record.keys() == SILENCE_KEYS for (record,) in old.execute("SELECT record FROM silences"))
    assert old.execute("SELECT key, source, record FROM cases").fetchall() == []
    return {kill["slice"]["region"] for kill in kills if kill["engaged"]}


def test_it_can_write_nothing_and_loses_its_sources_and_its_gate(url, old, start):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'guardband_version'"
    tables = [name for (name,) in old.execute(query)]
    new = start(file(url))
    assert len(tables) == 18
    for table in tables:
        with pytest.raises(psycopg.Error, match=r"upgrade this replica|from view|does not exist"):
            old.execute(f"DELETE FROM {table}")
    with pytest.raises(psycopg.OperationalError, match="upgrade this replica"):
        old.execute("INSERT INTO inbox (source) VALUES ('chat')")
    with pytest.raises(psycopg.errors.UndefinedTable):  # Its gate and status read this before any evidence.
        old.execute("SELECT name FROM replicas")
    new.post("chat", events(10, region="eu"))
    assert new.judged()["sources"]["chat"]["accepted"] == 10


def test_it_goes_on_seeing_kills_and_releases(url, old, start):
    new = start(file(url))
    assert killed_regions(old) == {"1.0", "1"}
    new.post("chat", events(300, bad=True, region="us"))
    eventually(lambda: new.status()["incidents"])
    new.http.post("/v1/silences", json=WHO | {"constraint": "harm", "duration": "1d"}).raise_for_status()
    new.http.post("/v1/switches/serving/engage?region=eu", json=WHO).raise_for_status()
    assert killed_regions(old) == {"1.0", "1", "eu"}
    new.http.post("/v1/switches/serving/release?region=1.0", json=WHO).raise_for_status()
    assert killed_regions(old) == {"eu"}


def test_the_migration_outlasts_a_deadlock_and_includes_the_transaction_under_way(url, old, start):
    old.execute("SET deadlock_timeout = '1min'")  # so that the migration is the one to give way
    with ThreadPoolExecutor() as pool:
        with old.transaction():
            old.execute("UPDATE sources SET revision = 1")
            starting = pool.submit(start, file(url))
            eventually(lambda: old.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
            late = KILL | {"key": "late", "slice": {"region": "2.0"}}
            old.execute(
                "INSERT INTO latches VALUES (%s, %s)", (slice_key("serving", late["slice"]), Json(late))
            )
        assert starting.result().http.get("/v1/switches/serving/allow?region=2").status_code == 403

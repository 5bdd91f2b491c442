import contextlib
import itertools
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.source import SourceError
from connectors.sql import late_rows
from connectors.sql import reader as sql_reader
from rules.core.frame import TIME
from tests.support.servers.mariadb import mariadb
from tests.support.servers.postgres import postgres
from tests.support.sources import Pull, source

pytestmark = pytest.mark.slow

NINE = datetime(2026, 3, 1, 9, tzinfo=UTC)
NOW = NINE.timestamp() + 3600


class Table:
    def __init__(self, url, kind):
        self.url, self.engine = url, sa.create_engine(url, poolclass=sa.NullPool)
        self.run("DROP TABLE IF EXISTS t")
        self.run(f"CREATE TABLE t (at {kind}, x integer)")

    def run(self, statement, values=None):
        with self.engine.begin() as connection:
            connection.execute(sa.text(statement), values)

    def add(self, *rows):
        self.run("INSERT INTO t VALUES (:at, :x)", [{"at": at, "x": x} for at, x in rows])

    def pull(self, **keys):
        usual = {"query": "SELECT * FROM t;", "cursor": "at", "start": "beginning", "fields": {"x": "number"}}
        return Pull(source(type="sql", url=self.url, **usual | keys))


@pytest.fixture(scope="module")
def server():
    with postgres() as running:
        yield running


@pytest.fixture(scope="module")
def mysql(tmp_path_factory):
    with mariadb(tmp_path_factory.mktemp("mariadb")) as url:
        yield url


@pytest.fixture
def urls(server, mysql, tmp_path):
    return {"postgres": server.url(), "mysql": mysql, "sqlite": f"sqlite:///{tmp_path}/t.db"}


def xs(rows):
    return [row["x"] for row in rows]


FORMS = {
    "timestamptz": ("postgres", "timestamptz", lambda t: t),
    "timestamp": ("postgres", "timestamp", lambda t: t.replace(tzinfo=None)),
    "numeric seconds": ("postgres", "numeric", lambda t: t.timestamp()),
    "datetime": ("mysql", "datetime(6)", lambda t: t.replace(tzinfo=None)),
    "whole seconds": ("mysql", "bigint", lambda t: int(t.timestamp())),
    "text with T": ("sqlite", "text", lambda t: t.strftime("%Y-%m-%dT%H:%M:%SZ")),
    "text with a space": ("sqlite", "datetime", lambda t: t.strftime("%Y-%m-%d %H:%M:%S.%f")),
    "milliseconds": ("sqlite", "integer", lambda t: int(t.timestamp() * 1000)),
}


@pytest.mark.parametrize("query", ["SELECT * FROM t -- all", "SELECT * FROM t WHERE at > :cursor ORDER BY x"])
@pytest.mark.parametrize("form", FORMS)
def test_a_row_stamped_0900_and_committed_at_0905_counts_once_at_0900(urls, form, query):
    database, kind, spelt = FORMS[form]
    table = Table(urls[database], kind)
    table.add((spelt(NINE - timedelta(hours=1)), 1), (spelt(NINE + timedelta(minutes=4)), 2))
    with table.pull(query=query, time="at", overlap="10m") as pull:
        assert xs(pull.read(NOW)) == [1, 2]
        table.add((spelt(NINE), 3))
        pull.restart()
        assert pull.read(NOW) == [{TIME: NINE.timestamp(), "x": 3}]
        assert not pull.read(NOW)


@pytest.mark.parametrize("query", ["SELECT * FROM t", "SELECT * FROM t WHERE at > :cursor"])
@pytest.mark.parametrize("form", FORMS)
def test_a_row_that_commits_after_the_overlap_counts_once(urls, form, query, monkeypatch):
    monkeypatch.setattr(late_rows, "WATCHED", 8)
    database, kind, spelt = FORMS[form]
    table = Table(urls[database], kind)
    with table.pull(query=query, overlap="1m") as pull:
        for minutes in (range(20), range(20, 23), range(23, 30)):
            table.add(*[(spelt(NINE + timedelta(minutes=x)), x) for x in minutes])
            pull.read(NOW)
        table.add((spelt(NINE + timedelta(minutes=24.5)), -1), (spelt(NINE + timedelta(minutes=40)), 40))
        pull.restart()
        assert xs(pull.read(NOW)) == [-1, 40]
        table.run("DELETE FROM t WHERE x = 26")
        table.run("UPDATE t SET x = 99 WHERE x = 27")
        assert not pull.read(NOW + sql_reader.CHECK_EVERY)
    assert sorted(xs(pull.rows)) == [-1, *range(30), 40] and not any(one.rejected for one in pull.batches)


@pytest.mark.parametrize(("keys", "read", "rejected"), [({"id": "x"}, [9], 0), ({}, [], 1)])
def test_a_late_row_with_the_cursor_of_another_is_told_from_it_by_its_id(urls, keys, read, rejected):
    table = Table(urls["sqlite"], "integer")
    table.add((1, 1), (50, 2))
    with table.pull(overlap=1, **keys) as pull:
        pull.read(NOW)
        table.add((1, 9))
        assert xs(pull.read(NOW)) == read and not pull.read(NOW)
    assert sum(batch.rejected for batch in pull.batches) == rejected


def test_a_late_row_is_found_although_an_update_hides_it_from_the_count(urls):
    table = Table(urls["sqlite"], "integer")
    table.add((1, 1), (50, 2))
    with table.pull(overlap=1, id="x") as pull:
        pull.read(NOW)
        pull.read(NOW + sql_reader.CHECK_EVERY)
        table.run("UPDATE t SET at = 60 WHERE x = 1")
        table.add((2, 9))
        assert xs(pull.read(NOW + sql_reader.CHECK_EVERY)) == [1]
        assert xs(pull.read(NOW + 2 * sql_reader.CHECK_EVERY)) == [9]


@pytest.mark.parametrize("database", ["postgres", "mysql", "sqlite"])
def test_rows_with_a_field_and_no_cursor_are_rejected_once(urls, database):
    table = Table(urls[database], "integer")
    table.add((1, 1), (None, 2), (None, None))
    with table.pull() as pull:
        pull.read(NOW)
        assert pull.batches[-1].rejected == 1 and "COALESCE" in pull.batches[-1].reasons[0]
        table.add((None, 3))
        pull.restart()
        pull.read(NOW)
        pull.read(NOW + sql_reader.CHECK_EVERY)
    assert sum(batch.rejected for batch in pull.batches) == 2


@settings(max_examples=25)
@given(st.lists(st.tuples(st.lists(st.integers(0, 30), max_size=6), st.integers(0, 3)), max_size=6))
def test_rows_count_once_however_late_they_commit(tmp_path_factory, rounds):
    table = Table(f"sqlite:///{tmp_path_factory.mktemp('sql')}/t.db", "integer")
    numbers = itertools.count()
    with table.pull(overlap=2, id="x", query="SELECT * FROM t WHERE at > :cursor") as pull:
        for cursors, stored in rounds:
            if cursors:
                table.add(*[(at, next(numbers)) for at in cursors])
            with contextlib.closing(pull.reader.read(pull.cursor, NOW)) as batches:
                for _, batch in zip(range(stored), batches, strict=False):
                    pull.store(batch)
        pull.read(NOW)
    assert sorted(xs(pull.rows)) == list(range(next(numbers)))


@pytest.mark.parametrize("form", FORMS)
def test_start_may_be_a_time(urls, form):
    database, kind, spelt = FORMS[form]
    table = Table(urls[database], kind)
    table.add(*[(spelt(NINE + timedelta(minutes=10 * x)), x) for x in range(5)])
    with table.pull(start="2026-03-01T09:30:00Z") as pull:
        assert xs(pull.read(NOW)) == [3, 4]


def test_without_a_time_the_rows_that_are_already_there_are_no_news(urls):
    table = Table(urls["postgres"], "bigint")
    table.add((1, 1), (3, 3))
    with table.pull(start=None) as pull:
        assert not pull.read()
        table.add((2, 2), (4, 4))
        assert xs(pull.read()) == [2, 4]


def test_a_row_stamped_in_the_future_hides_no_later_rows(urls):
    table = Table(urls["postgres"], "timestamptz")
    table.add((NINE.replace(year=2099), 1))
    with table.pull() as pull:
        pull.read(NINE.timestamp())
        table.add((NINE + timedelta(seconds=5), 2))
        assert xs(pull.read(NOW)) == [2]


@pytest.mark.parametrize(
    ("kind", "values"), [("date", ["2026-02-27", "2026-03-01"]), ("text", ["01A", "01B"])]
)
def test_a_cursor_may_be_a_date_or_text_that_many_rows_share(urls, kind, values):
    table = Table(urls["postgres"], kind)
    table.add((values[0], 1), (values[1], 2))
    with table.pull(query="SELECT * FROM t WHERE at >= :cursor") as pull:
        pull.read(NOW)
        table.add((values[1], 2), (values[1], 3))
        assert sorted(xs(pull.read(NOW))) == [2, 3]


@given(st.lists(st.tuples(st.lists(st.integers(0, 2), max_size=8), st.integers(0, 3)), max_size=5))
def test_equal_and_late_rows_each_count_once_wherever_a_read_is_cut_short(tmp_path_factory, rounds):
    path = tmp_path_factory.mktemp("sql") / "t.db"
    keys = {"query": "SELECT * FROM t", "cursor": "x", "overlap": 2, "fields": {"x": "number"}}
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database,
        Pull(source(type="sql", url=f"sqlite:///{path}", start="beginning", **keys)) as pull,
    ):
        patch.setattr(sql_reader, "CHUNK", 3)
        database.executescript("PRAGMA synchronous = OFF; CREATE TABLE t (x)")
        written = []
        for base, (offsets, stored) in enumerate(rounds):
            written += [base + offset for offset in offsets]
            database.executemany("INSERT INTO t VALUES (?)", [(base + offset,) for offset in offsets])
            with contextlib.closing(pull.reader.read(pull.cursor, NOW)) as batches:
                for _, batch in zip(range(stored), batches, strict=False):
                    pull.store(batch)
        pull.read()
    assert sorted(xs(pull.rows)) == sorted(written)


def test_postgresql_is_read_in_chunks_that_may_fail_or_be_dropped_midway(urls, monkeypatch):
    monkeypatch.setattr(sql_reader, "CHUNK", 4)
    table = Table(urls["postgres"], "int")
    table.add(*[(x, x) for x in range(12)])
    with table.pull() as pull:
        with contextlib.closing(pull.reader.read(None, NOW)) as batches:
            pull.store(next(batches))
        batches = pull.reader.read(pull.cursor, NOW)
        pull.store(next(batches))
        table.run("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE query LIKE 'FETCH%'")
        with pytest.raises(SourceError, match="cannot read from the database"):
            next(batches)
        assert xs(pull.read()) == [8, 9, 10, 11]
    assert xs(pull.rows) == list(range(12))


def test_columns_may_hold_json_uuids_decimals_or_several_types(urls):
    query = """SELECT 1 AS at, '{"a": {"b": 2}}'::jsonb AS j, gen_random_uuid() AS id, 0.10 AS d, '5%' AS p"""
    fields = {"b": {"type": "number", "from": "j.a.b"}, "d": "number", "p": "text"}
    with Table(urls["postgres"], "int").pull(query=query, id="id", fields=fields) as pull:
        (row,) = pull.read()
    assert (row["b"], row["d"], row["p"], len(row["@ref"])) == (2, 0.1, "5%", 36)
    table = Table(urls["sqlite"], "int")
    table.add((1, 1), (2, "error"), (3, 0.5))
    with table.pull() as pull:
        assert xs(pull.read())[::2] == [1, 0.5] and pull.batches[0].unreadable == {"x": 1}


def test_a_colon_is_text_except_in_the_bound_cursor_which_may_be_cast(urls):
    table = Table(urls["postgres"], "int")
    table.add((1, 1))
    query = """SELECT at, ('{"a":7}'::json->>'a') AS x, 'a :b \\:c' AS y FROM t WHERE at >= :cursor::int"""
    with table.pull(query=query, fields={"x": "number", "y": "text"}) as pull:
        assert pull.read() == [{"x": 7, "y": "a :b :c"}]


def test_mysql_sees_new_rows_after_a_read_that_was_dropped_midway(urls, monkeypatch):
    monkeypatch.setattr(sql_reader, "CHUNK", 4)
    table = Table(urls["mysql"], "int")
    table.add(*[(x, x) for x in range(10)])
    with table.pull() as pull:
        with contextlib.closing(pull.reader.read(None, NOW)) as batches:
            pull.store(next(batches))
        table.add((10, 10))
        pull.read()
    assert xs(pull.rows) == list(range(11))


ENDLESS = "WITH RECURSIVE r(at) AS (SELECT 1 UNION ALL SELECT at + 1 FROM r) SELECT max(at) AS at FROM r"


@pytest.mark.parametrize(
    ("database", "keys", "cause"),
    [
        ("postgres", {"query": "SELECT * FROM typo"}, 'relation "typo" does not exist'),
        ("postgres", {"query": "SELECT 1 AS at, pg_sleep(60)", "timeout": "200ms"}, "statement timeout"),
        ("postgres", {"query": "SELECT * FROM t FOR UPDATE"}, "read-only"),
        ("postgres", {"query": "SELECT 'NaN'::float AS at, 1 AS x"}, "`cursor` holds nan"),
        ("mysql", {"query": "SELECT * FROM t FOR UPDATE"}, "READ ONLY"),
        ("mysql", {"query": "SELECT 1 AS at, sleep(5)", "timeout": "200ms"}, "timed out"),
        ("sqlite", {"query": ENDLESS, "timeout": "200ms"}, "past `timeout`"),
        ("sqlite", {"cursor": "att"}, "att"),
        ("sqlite", {"id": "xx"}, "unknown column 'xx'; did you mean 'x'"),
        ("sqlite", {"overlap": "5m"}, "`overlap` must be a number"),
        ("sqlite", {"start": "1d"}, "holds no times"),
    ],
)
def test_a_query_that_cannot_work_fails_with_the_cause(urls, database, keys, cause):
    table = Table(urls[database], "int")
    table.add((1, 1))
    with table.pull(**keys) as pull, pytest.raises(SourceError, match=cause):
        pull.read()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite:///missing.db", "no database at"),
        ("hunter2", "must be one such as"),
        ("oracle+oracledb://u:hunter2@127.0.0.1:1/d", "driver is missing"),
        ("nosuch://u:hunter2@127.0.0.1:1/d", "nosuch"),
    ],
)
def test_a_bad_url_is_explained_and_not_repeated(tmp_path, url, cause):
    with (
        Pull(source(type="sql", url=url, query="SELECT 1", cursor="at"), tmp_path) as pull,
        pytest.raises(SourceError, match=cause) as failure,
    ):
        pull.reader.probe()
    assert "hunter2" not in str(failure.value) and not list(tmp_path.iterdir())


def test_a_cursor_in_epoch_milliseconds_has_the_overlap_of_a_time(urls):
    table = Table(urls["sqlite"], "integer")
    table.add((int(NOW * 1000), 1))
    with table.pull() as pull:
        pull.read(NOW)
        table.add((int(NOW * 1000) - 30_000, 2))
        assert xs(pull.read(NOW)) == [2]


def test_text_that_the_database_sorts_its_own_way_is_refused_as_a_cursor(urls):
    table = Table(urls["sqlite"], "text COLLATE NOCASE")
    table.add(("a", 1), ("B", 2))
    with table.pull() as pull, pytest.raises(SourceError, match="COLLATE"):
        pull.read(NOW)


@pytest.mark.parametrize("value", ["9", "31/01/2026 10:00", "1 Mar 2026"])
def test_a_text_cursor_that_would_hide_later_rows_is_refused(urls, value):
    table = Table(urls["sqlite"], "text")
    table.add((value, 1))
    with table.pull() as pull, pytest.raises(SourceError, match="cast it"):
        pull.read(NOW)


def test_a_declared_field_that_the_query_lacks_is_named(urls):
    table = Table(urls["sqlite"], "integer")
    with table.pull(fields={"x": "number", "xx": "bool"}) as pull, pytest.raises(SourceError, match="'xx'"):
        pull.reader.probe()


def test_a_password_with_an_at_sign_is_not_shown_as_the_host():
    url = "postgresql://user:hun@ter2@/db"
    with Pull(source(type="sql", url=url, query="SELECT 1", cursor="at")) as pull:
        with pytest.raises(SourceError, match="%40") as failure:
            pull.read()
        assert "ter2" not in str(failure.value)

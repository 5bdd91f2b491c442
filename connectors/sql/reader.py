"""Runs a SQL source's query from its cursor, in chunks."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from xxhash import xxh3_64_hexdigest

from connectors.decode.column_lookup import field_columns, key_columns, places, roots, wanted
from connectors.decode.typed_frames import typed, typed_records
from connectors.source import Batch, Reader, SourceError
from connectors.sql.cursor import Position, as_cursor, floor_below
from connectors.sql.database import SourceDatabase
from connectors.sql.late_rows import LateRows
from connectors.sql.settings import Sql
from rules.core.quantities import MINUTE
from rules.spec.settings_base import unknown

CHUNK = 20_000
CHUNK_BYTES = 32 << 20
CHECK_EVERY = 5 * MINUTE
"""How often to look for rows that have no cursor, and for late ones that deleted rows may have hidden."""
_SAME_KEY = "committed late, with the cursor of a row that was read; declare an `id`, or raise `overlap`"
_NO_CURSOR = "have a null `cursor`; give them one with COALESCE, or leave them out in the query"
_LOWEST = (-(2**31) + 1, datetime(1900, 1, 1), "")


class SqlReader(Reader):
    def __init__(self, source: Sql, folder: Path) -> None:
        self.source, self._database = source, SourceDatabase(source, folder)
        self._query = _statement(source.query)
        subquery = self._query.columns().subquery("q")
        self._all_rows: sa.Select[Any] = sa.select(sa.text("*")).select_from(subquery)
        self._column: sa.ColumnClause[Any] = sa.column(source.cursor)
        self._fingerprint = xxh3_64_hexdigest(repr((source.query, source.id)).encode())
        self._checked_at, self._has_changed = -math.inf, True

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        source = self.source
        if cursor and cursor["column"] != source.cursor:
            cursor = None
        position, first_row = Position(cursor), 1
        at_end = not cursor and source.starts_at_end
        watched = (cursor or {}).get("watched", {})
        watched = watched if watched.get("for") == self._fingerprint else {}
        with self._database.connected() as connection:
            if not cursor:
                position.floor = self._start(connection, at_end, now)
            late_rows, nulls = LateRows(watched, position.floor), watched.get("nulls")
            is_due = not 0 <= now - self._checked_at < CHECK_EVERY

            def saved(with_watched: bool = True) -> dict[str, Any]:
                whole: dict[str, Any] = position.saved() | {"column": source.cursor}
                if with_watched:
                    whole["watched"] = late_rows.saved() | {"for": self._fingerprint, "nulls": nulls}
                return whole

            if watched and position.floor is not None:
                for batch in self._late(connection, late_rows, position.floor, is_due, now):
                    yield replace(batch, cursor=saved())
            in_order = self._rows_from(position.floor).order_by(self._column)
            result = self._execute(connection, in_order, late_rows.earlier_floor, stream=True)
            names = list(result.keys())
            key = self._key_columns(names)
            for rows, more in self._chunks(result):
                if rows:
                    floor = floor_below(rows[-1][key[0]], source.overlap, now, source.timezone)
                    read, rows = rows, position.advance(rows, key[0], floor)
                    late_rows.note(read, key, position.floor)
                    self._has_changed |= bool(rows)
                if not more:
                    position.caught_up()
                elif at_end or not rows:
                    continue
                batch = self._typed(names, [] if at_end else rows, now, first_row)
                if not more and (is_due or nulls is None):
                    # If the source starts partway through the table, rows that already had a null cursor at
                    # the first read do not count as lost.
                    before = nulls if cursor or at_end or source.start not in (None, "beginning") else 0
                    nulls, self._checked_at = max(self._null_cursors(connection, names), before or 0), now
                    batch = batch.with_lost(0 if before is None else nulls - before, _NO_CURSOR)
                # Hashing the watched rows for each chunk of a long read would double its cost.
                yield replace(batch, cursor=saved(with_watched=not more))
                first_row += len(rows)

    def _late(
        self, connection: sa.Connection, late_rows: LateRows, floor: Any, is_due: bool, now: float
    ) -> Iterator[Batch]:
        """The rows that have committed below the floor.

        Rows that are deleted, or updated to a later cursor, can hide new ones from the count. So if the table
        has changed at all, the watched rows are also fetched whenever the periodic check is due.
        """
        watched = self._rows_from(late_rows.low).where(self._column < sa.literal(floor))
        rows_now = self._count(connection, watched, late_rows.low)
        surplus = late_rows.surplus(rows_now)
        self._has_changed |= surplus != 0
        if surplus > 0 or (is_due and self._has_changed):
            self._database.restart_clock()
            result = self._execute(connection, watched, late_rows.low, stream=True)
            names = list(result.keys())
            find = late_rows.finder(self._key_columns(names))
            for rows, _ in self._chunks(result):
                new, ambiguous = find(rows)
                if new or ambiguous:
                    yield self._typed(names, new, now, 1).with_lost(ambiguous, _SAME_KEY)
            self._has_changed = False
        late_rows.expect(rows_now)
        self._database.restart_clock()

    def _null_cursors(self, connection: sa.Connection, names: list[str]) -> int:
        """Count the rows that have a declared field but a null cursor.

        A row that still waits for its label has neither, and is not counted.
        """
        columns = field_columns(self.source).values()
        fields = {names[at] for column in columns for at in _columns_for(column, names)}
        filled = [sa.or_(*(sa.column(name).is_not(None) for name in sorted(fields)))] if fields else []
        self._database.restart_clock()
        return self._count(connection, self._all_rows.where(self._column.is_(None), *filled))

    def probe(self) -> str:
        with self._database.connected() as connection:
            result = self._execute(connection, self._newest_row())
            column, row = self._key_columns(list(result.keys()))[0], result.first()
        if row is None:
            return "the query runs, and has no rows yet"
        floor_below(row[column], self.source.overlap, time.time(), self.source.timezone)
        return f"the newest row has {self.source.cursor} = {row[column]}"

    def close(self) -> None:
        self._database.close()

    def _chunks(self, result: Any) -> Iterator[tuple[Sequence[Any], bool]]:
        """Rows, and whether more may follow. Fetches start small, since rows may hold whole prompts."""
        with closing(result):
            rows = list(result.fetchmany(1))  # SQLAlchemy has buffered the first row
            width, step, size = _bytes_per_row(rows) if rows else 1.0, 1, 0.0
            while True:
                step = max(min(8 * step, CHUNK - len(rows), int(CHUNK_BYTES / 4 / width)), 1)
                fetched = self._fetch(result, step)
                rows += fetched
                if len(fetched) < step:
                    break
                width = _bytes_per_row(fetched)
                if (size := size + width * step) >= CHUNK_BYTES or len(rows) >= CHUNK:
                    yield rows, True
                    rows, size = [], 0.0
            yield rows, False

    def _fetch(self, result: Any, count: int) -> Sequence[Any]:
        """Fetch rows as the driver's plain tuples, which cost half as much as SQLAlchemy's rows."""
        self._database.restart_clock()
        try:
            return result.cursor.fetchmany(count) if result.cursor else ()
        except result.dialect.loaded_dbapi.Error as error:
            raise sa.exc.DBAPIError(None, None, error) from None

    def _start(self, connection: sa.Connection, at_end: bool, now: float) -> Any:
        """The floor of the first read, or None to read every row."""
        source, start = self.source, self.source.start_time(now)
        if not at_end and start in (None, -math.inf):
            return None
        newest = self._execute(connection, self._newest_row().with_only_columns(self._column))
        if (value := newest.scalar()) is None:
            return None
        if at_end or start is None:
            return floor_below(value, source.overlap, now, source.timezone)
        if (floor := as_cursor(start, value, source.timezone)) is None:
            raise SourceError("`cursor` holds no times, so `start` can only be `beginning` or `end`")
        return floor

    def _rows_from(self, floor: Any) -> sa.Select[Any]:
        """The query's rows from `floor` on. Values are only ever bound, never written into the SQL."""
        reached = self._column.is_not(None) if floor is None else self._column >= sa.literal(floor)
        return self._all_rows.where(reached)

    def _newest_row(self) -> sa.Select[Any]:
        return self._rows_from(None).order_by(self._column.desc()).limit(1)

    def _count(self, connection: sa.Connection, rows: sa.Select[Any], bound: Any = None) -> int:
        return int(self._execute(connection, rows.with_only_columns(sa.func.count()), bound).scalar_one())

    def _execute(
        self, connection: sa.Connection, statement: Any, bound: Any = None, stream: bool = False
    ) -> Any:
        """Run a statement, binding `bound` to the `:cursor` parameter that the user's query may contain."""
        if bound is None and "cursor" in self._query.compile().params:
            bound = self._lowest(connection)
        options = {"stream_results": stream, "max_row_buffer": 1}
        return connection.execute(statement, {"cursor": bound}, execution_options=options)

    def _lowest(self, connection: sa.Connection) -> Any:
        """Return a minimal value to bind to `:cursor` when there is no floor yet.

        A number, a time and a string are tried in turn, until the database accepts the type.
        """
        *tried, last = _LOWEST
        for lowest in tried:
            with suppress(sa.exc.ProgrammingError, sa.exc.DataError), connection.begin_nested():
                connection.execute(self._all_rows.limit(0), {"cursor": lowest}).close()
                return lowest
        return last

    def _key_columns(self, names: list[str]) -> list[int]:
        """The indexes of the cursor and the id. Also checks that the result has every declared column."""
        source, columns = self.source, field_columns(self.source)
        fields = [columns[name] for name in source.fields if not (name == "replica" and source.per_replica)]
        for name in (source.cursor, *key_columns(source), *fields):
            if not _columns_for(name, names):
                raise SourceError(f"the query's result has an {unknown('column', name, names)}")
        return [_columns_for(name, names)[0] for name in (source.cursor, *source.id)]

    def _typed(self, names: list[str], rows: Sequence[Any], now: float, first_row: int) -> Batch:
        read = sorted({at for name in wanted(self.source) for at in _columns_for(name, names)})
        try:
            table = pa.table(
                [pa.array(list(map(itemgetter(at), rows))) for at in read], [names[at] for at in read]
            )
            if read:
                return typed(table, self.source, now=now, first_row=first_row)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass  # SQLite lets one column hold several types, and JSON columns differ from row to row
        records = [{names[at]: row[at] for at in read} for row in rows]
        return typed_records(records, self.source, now=now, first_row=first_row)


def _statement(query: str) -> sa.TextClause:
    """Escape colons. SQLAlchemy would take `"a":1` for a parameter, and would miss `:cursor::date`."""
    query = re.sub(r"(?<![:\w\\]):(?!cursor\b)(?=\w)", r"\\:", query.strip().rstrip(";"))
    return sa.text(re.sub(r"(?<![:\w\\]):cursor(?=::)", "(:cursor)", query) + "\n")


def _bytes_per_row(rows: Sequence[Any]) -> float:
    """About how many bytes one of these rows holds."""
    some = rows[:: len(rows) // 8 + 1]
    return sum(len(str(cell)) for row in some for cell in row) / len(some) + 1


def _columns_for(path: str, names: list[str]) -> list[int]:
    """The columns that have this name, or that a dotted path starts in."""
    return [at for start in roots(path) for at in places(start, names)]

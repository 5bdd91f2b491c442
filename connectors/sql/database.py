"""Opens read-only connections to a SQL source's database. Their failures hold no secret."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from connectors.source import SourceError
from connectors.sql.settings import Sql
from rules.core.redaction import redact


class SourceDatabase:
    def __init__(self, source: Sql, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._engine: sa.Engine | None = None
        self._deadline = math.inf

    @contextmanager
    def connected(self) -> Iterator[sa.Connection]:
        url = self._url()
        try:
            self._engine = self._engine or self._created(url)
            with self._engine.connect() as connection:
                self._restrict(connection)
                yield connection
        except ImportError as error:
            package = "'guardband[postgres]'" if error.name == "psycopg" else f"the package of {error.name}"
            raise SourceError(f"the database's driver is missing; pip install {package}") from None
        except sa.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            cause = redact(cause, [url.password, *url.normalized_query.get("password", ())])
            cause = "the query ran past `timeout`" if cause == "interrupted" else cause[:300]
            raise SourceError(f"cannot read from the database: {cause}") from None

    def restart_clock(self) -> None:
        """Restart the timer that interrupts a query after `timeout`, since SQLite has no query timeout."""
        self._deadline = time.monotonic() + self._source.timeout

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    def _url(self) -> sa.URL:
        try:
            url = sa.make_url(self._source.url.get_secret_value())
        except (sa.exc.ArgumentError, ValueError):
            raise SourceError("`url` must be one such as postgresql://user:password@host/db") from None
        if "@" in (url.host or ""):  # the driver would name the rest of the password as the host
            raise SourceError("write an @ in the password of `url` as %40")
        # Hosting providers write `postgres://`, which SQLAlchemy does not accept.
        return url.set(drivername="postgresql") if url.drivername == "postgres" else url

    def _restrict(self, connection: sa.Connection) -> None:
        self.restart_clock()
        if connection.dialect.name in ("postgresql", "mysql", "mariadb"):
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        if connection.dialect.name == "postgresql":
            limit = sa.func.set_config("statement_timeout", f"{self._source.timeout * 1000:.0f}", True)
            connection.execute(sa.select(limit))
        elif connection.dialect.name == "sqlite":
            driver: Any = connection.connection.driver_connection
            driver.execute("PRAGMA query_only = ON")
            driver.set_progress_handler(lambda: time.monotonic() > self._deadline, 100_000)

    def _created(self, url: sa.URL) -> sa.Engine:
        if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
            if not (path := self._folder / url.database).is_file():
                raise SourceError(f"there is no database at {path}")
            url = url.set(database=str(path))
        seconds = math.ceil(self._source.timeout)
        mysql = {"connect_timeout": seconds, "read_timeout": seconds}
        postgres = {
            "connect_timeout": seconds,
            "tcp_user_timeout": seconds * 1000,
            "keepalives_idle": seconds,
        }
        timeouts = {
            "pysqlite": {"timeout": seconds},
            "psycopg": postgres,
            "psycopg2": postgres,
            "pymysql": mysql,
            "mysqldb": mysql,
        }
        return sa.create_engine(url, pool_pre_ping=True, connect_args=timeouts.get(url.get_driver_name(), {}))

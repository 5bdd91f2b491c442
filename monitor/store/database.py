"""Connects to the store, with transactions that mean the same on SQLite and PostgreSQL."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from monitor.config import Config
from monitor.store.write_health import WriteHealth
from rules.core.errors import InputError
from rules.spec.settings_base import unresolved
from rules.state.migration import FORMAT

STORE_TIMEOUT = 10
"""Seconds to wait for a lock or a connection."""

OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
"""Failures of the database itself, as opposed to those that the data being written causes."""

_MAX_KEYS = 5_000  # in one query
# An upgraded store refuses a writer that does not name its format, such as a replica of an older version.
_BEGIN_WRITE = (
    f"SELECT set_config('lock_timeout', '{STORE_TIMEOUT}s', true), "
    f"set_config('guardband.format', '{FORMAT}', true)"
)

T = TypeVar("T")


class Database(AbstractContextManager["Database"]):
    """Every failure of the store is an `SQLAlchemyError`; `cause` puts one into words."""

    def __init__(self, url: str, folder: Path = Path(), replica: str = "") -> None:
        try:
            self._url = sa.make_url(url.replace("postgres://", "postgresql://", 1))
        except (SQLAlchemyError, ValueError):
            raise InputError(
                "the store's URL cannot be read; write sqlite:///FILE or postgresql://..."
            ) from None
        self.shared = self._url.get_backend_name() == "postgresql"
        """Whether other replicas may be using it."""
        self.file = None if self.shared else folder.absolute() / (self._url.database or "")
        self.health = WriteHealth()
        self._write_lock = threading.Lock()
        self._claim: int | None = None
        self.engine = self._postgresql(replica) if self.shared else self._sqlite()

    @classmethod
    def of(cls, config: Config, replica: str = "") -> Self:
        if unresolved(url := config.store.get_secret_value()):
            raise InputError(f"`store` in {config.path} refers to a variable or a file that is not there")
        return cls(url, config.folder, replica)

    def __str__(self) -> str:
        return str(self.file or f"PostgreSQL {self._url.host or 'localhost'}/{self._url.database or ''}")

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is on disk when the block ends. Do not nest it, or wait on a network in it."""
        try:
            with self._transaction() as connection:
                yield connection
        except SQLAlchemyError as error:
            self.health.failed(error, cause(error))
            raise
        self.health.succeeded()

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        if self.shared:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(_BEGIN_WRITE)
                yield connection
            return
        # SQLite's own wait for the write lock polls, which lets a busy writer starve the others.
        if not self._write_lock.acquire(timeout=STORE_TIMEOUT):
            raise sa.exc.TimeoutError("the store is busy")
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._write_lock.release()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """One consistent snapshot, which waits for no writer."""
        with self.engine.connect() as connection:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if self.shared else "BEGIN"
            connection.exec_driver_sql(snapshot)
            yield connection

    def check_folder(self) -> None:
        if self.file and not os.access(self.file.parent, os.W_OK):
            raise InputError(f"the store {self} needs a folder that exists and that this user can write to")

    def claim(self) -> None:
        """Lock a SQLite file against other daemons, until `close` or the death of this process."""
        if self.file:
            self.check_folder()
            self._claim = os.open(f"{self.file.resolve()}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"another guardband is running on {self}; stop it, or let both share a PostgreSQL store"
                ) from None

    def close(self) -> None:
        self.engine.dispose()
        if self._claim is not None:
            os.close(self._claim)
            self._claim = None

    def _sqlite(self) -> sa.Engine:
        engine = _engine(
            self._url.set(database=str(self.file)),
            connect_args={"isolation_level": None, "timeout": STORE_TIMEOUT},
        )

        @sa.event.listens_for(engine, "connect")
        def prepare(connection: Any, _: Any) -> None:
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
                f"PRAGMA journal_size_limit = {64 * 2**20}"
            )

        return engine

    def _postgresql(self, replica: str) -> sa.Engine:
        options = {
            "application_name": f"guardband {replica}".strip(),
            "connect_timeout": 5,
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "tcp_user_timeout": 15_000,
        }
        try:
            return _engine(
                self._url.set(drivername="postgresql+psycopg"),
                connect_args={key: value for key, value in options.items() if key not in self._url.query},
                pool_pre_ping=True,
            )
        except ImportError:
            raise InputError("a PostgreSQL store needs its driver: install guardband[postgres]") from None


def _engine(url: sa.URL, **options: Any) -> sa.Engine:
    return sa.create_engine(
        url,
        hide_parameters=True,
        pool_timeout=STORE_TIMEOUT,
        pool_use_lifo=True,
        json_serializer=lambda value: orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
        json_deserializer=orjson.loads,
        **options,
    )


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


def upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or update the given columns of those whose primary key is there."""
    if rows:
        statement, keys = insert(connection, table), table.primary_key.columns.keys()
        changed = {name: statement.excluded[name] for name in rows[0] if name not in keys}
        connection.execute(statement.on_conflict_do_update(index_elements=keys, set_=changed), rows)


def chunks(keys: Sequence[T], size: int = _MAX_KEYS) -> Iterator[Sequence[T]]:
    """Split keys among several statements, since both databases limit the parameters of one."""
    return (keys[start : start + size] for start in range(0, len(keys), size))


def clock(connection: sa.Connection) -> float:
    """The database's time, on which all replicas agree."""
    if connection.dialect.name == "postgresql":
        return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
    return time.time()


def cause(error: SQLAlchemyError) -> str:
    """What the database said, without the statement."""
    return str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]


@contextmanager
def reporting_failures(database: Database) -> Iterator[None]:
    """For commands: a failure of the store ends them with its cause."""
    try:
        yield
    except SQLAlchemyError as error:
        raise InputError(f"cannot use the store {database}: {cause(error)}") from None


def storable(text: str) -> str:
    """Text without NUL and unpaired surrogates, which a database's driver would refuse."""
    return text.replace("\0", "").encode(errors="replace").decode()

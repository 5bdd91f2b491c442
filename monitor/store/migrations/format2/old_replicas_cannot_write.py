"""Makes a PostgreSQL store safe from replicas of format 1 that are still running, as in a rolling upgrade.

They look at the format only when they start. From this step on:

- A trigger refuses each of their writes, so they answer posts with 503, and judge and send nothing.
- They find no table `replicas`, so their gate answers 503 and does not read evidence of the new format.
- They can still read the switches, through views. Otherwise they would answer from memory, and miss a kill.
"""

import itertools

import sqlalchemy as sa
from alembic import op

from monitor.config import Config
from monitor.config.requested_slice_normalisation import switch_spellings
from monitor.model.kill import slice_key
from monitor.store.database import clock
from rules.spec.canonical_values import spell_slice

# This step runs first, to stop old replicas' writes and to read kills before their slices are normalised.
ORDER = -2

_RENAMED = {"cases": "alert_groups", "latches": "kills", "replicas": "heartbeats"}
_TABLES = [
    *_RENAMED,
    *("acting_revision", "commands", "cooldowns", "cursors", "evaluations", "history", "inbox", "incidents"),
    *("journal", "journal_links", "outbox", "parts", "receipts", "silences", "sources"),
]
_DEADLOCK = "40P01"
_LOCK_ATTEMPTS = 30

_REFUSE = """
CREATE OR REPLACE FUNCTION guardband_refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'the store was upgraded to format 2, which this guardband cannot write; upgrade this replica'
        USING ERRCODE = 'object_not_in_prerequisite_state';
END $$
"""
_TRIGGER = """
CREATE TRIGGER require_format BEFORE INSERT OR UPDATE OR DELETE ON {table} FOR EACH STATEMENT
WHEN (current_setting('guardband.format', true) IS DISTINCT FROM '2')
EXECUTE FUNCTION guardband_refuse_write()
"""
_LATCHES = """
CREATE VIEW latches AS SELECT place, record FROM kills
UNION ALL SELECT old_place, respelt_kills.record FROM respelt_kills JOIN kills USING (place)
"""
_CASES = "CREATE VIEW cases AS SELECT key, source, record FROM alert_groups WHERE false"

_kills = sa.table("kills", sa.column("place"), sa.column("record", sa.JSON))
_heartbeats = sa.table("heartbeats", sa.column("expires"))


def upgrade_tables() -> None:
    if (connection := op.get_bind()).dialect.name == "postgresql":
        _lock_tables(connection)
    op.drop_index("ix_cases_source", "cases")
    for old, new in _RENAMED.items():
        op.rename_table(old, new)
    op.create_index("ix_alert_groups_source", "alert_groups", ["source"])


def upgrade_rows(connection: sa.Connection, config: Config) -> None:
    if connection.dialect.name != "postgresql":
        return
    op.execute(_REFUSE)
    for table in _TABLES:
        op.execute(_TRIGGER.format(table=_RENAMED.get(table, table)))
    _keep_old_spellings(connection, config)
    op.execute(_LATCHES)
    op.execute(_CASES)
    now = clock(connection)  # Their leases end, so that their sources are taken over at once.
    connection.execute(_heartbeats.update().where(_heartbeats.c.expires > now).values(expires=now))


def _lock_tables(connection: sa.Connection) -> None:
    """Lock all tables, and retry after a deadlock, since running replicas lock them in other orders."""
    for attempt in itertools.count(1):
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"LOCK TABLE {', '.join(_TABLES)}")
            return
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _DEADLOCK or attempt == _LOCK_ATTEMPTS:
                raise


def _keep_old_spellings(connection: sa.Connection, config: Config) -> None:
    """Keep a copy of each kill whose slice will be normalised, under its original spelling.

    An old replica does not normalise the slice of a request, so it would otherwise miss the kill.
    """
    respelt = op.create_table(
        "respelt_kills",
        sa.Column("old_place", sa.Text, primary_key=True),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("record", sa.JSON, nullable=False),
    )
    for old, record in connection.execute(sa.select(_kills)).all():
        slice = spell_slice(record["slice"], switch_spellings(config, record["switch"]), strict=False)
        if (new := slice_key(record["switch"], slice)) != old:
            connection.execute(respelt.insert().values(old_place=old, place=new, record=record))

"""The names and `by` fields that switches have had. `kills_and_cooldowns.lock` guards it."""

import sqlalchemy as sa

from monitor.model.switch_across_edits import KNOWN_SWITCH, SwitchHistory
from monitor.store.database import upsert
from monitor.store.table_metadata import metadata

switch_history = sa.Table(
    "switch_history",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("record", sa.JSON, nullable=False),
)


def load(connection: sa.Connection) -> SwitchHistory:
    return {name: KNOWN_SWITCH.decode(record) for name, record in connection.execute(switch_history.select())}


def save(connection: sa.Connection, before: SwitchHistory, after: SwitchHistory) -> None:
    changed = ((name, known) for name, known in after.items() if known != before.get(name))
    upsert(connection, switch_history, [{"name": n, "record": KNOWN_SWITCH.encode(k)} for n, k in changed])

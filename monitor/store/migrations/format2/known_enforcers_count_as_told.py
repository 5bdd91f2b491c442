"""Marks the configured enforcers as already told of each engaged kill, so that an upgrade stops no model.

Early versions that wrote format 1 never called an enforcer that was added after a slice was engaged. Later
versions did, and marked the store with the part `enlisted`; such a store needs no change. With format 2, a
newly added enforcer is always called.
"""

import logging

import sqlalchemy as sa

from monitor.config import Config
from monitor.config.action_settings import switch_fields

log = logging.getLogger(__name__)

_parts = sa.table("parts", sa.column("source"), sa.column("name"))
_kills = sa.table("kills", sa.column("place"), sa.column("record", sa.JSON))


def upgrade_rows(connection: sa.Connection, config: Config) -> None:
    if connection.execute(_parts.delete().where(_parts.c.source == "", _parts.c.name == "enlisted")).rowcount:
        return
    for place, latch in connection.execute(_kills.select()).all():
        switch = config.switches.get(latch["switch"])
        if not (
            switch and latch["engaged"] and latch["slice"].keys() == {*switch_fields(config, latch["switch"])}
        ):
            continue
        if names := [name for name in dict.fromkeys(switch.enforce) if name not in latch["enforced"]]:
            record = latch | {"enforced": [*latch["enforced"], *names]}
            connection.execute(_kills.update().where(_kills.c.place == place).values(record=record))
            about = {"switch": latch["switch"], "slice": latch["slice"], "receivers": names}
            log.warning("not enforced by all its receivers; to do so, engage it again", extra=about)

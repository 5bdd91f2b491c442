"""Gives stored kills, silences, incidents, history and waiting batches their canonical spelling.

The series' own state is respelt by the step of the same name in `rules.migrations.format2`.
"""

from typing import Any

import numpy as np
import sqlalchemy as sa

from monitor.config import Config
from monitor.config.requested_slice_normalisation import rule_spellings, switch_spellings
from monitor.engine.history.chart_samples import series_id
from monitor.model.kill import slice_key
from rules.migrations.format2.slice_values_normalised import changed_keys, respelt_frame
from rules.model.constraint import Constraint
from rules.spec.canonical_values import spell_slice, spellings_of
from rules.state import under

ORDER = -1  # it reads rows as format 1 wrote them

_kills = sa.table("kills", sa.column("place"), sa.column("record", sa.JSON))
_silences = sa.table("silences", sa.column("id"), sa.column("record", sa.JSON))
_incidents = sa.table("incidents", sa.column("key"), sa.column("record", sa.JSON))
_outbox = sa.table("outbox", sa.column("thread"))
_inbox = sa.table("inbox", sa.column("id"), sa.column("source"), sa.column("body", sa.LargeBinary))
_parts = sa.table("parts", sa.column("source"), sa.column("name", sa.Text), sa.column("blob", sa.LargeBinary))
_history = sa.table(
    "history",
    *map(sa.column, ("name", "at", "first_id", "last_id")),
    sa.column("versions", sa.JSON),
    sa.column("points", sa.LargeBinary),
)
_POINT = np.dtype([("id", "<i8"), ("figures", "V29")])


def upgrade_rows(connection: sa.Connection, config: Config) -> None:
    _upgrade_kills(connection, config)
    _upgrade_incidents(connection, config)
    for id, record in connection.execute(sa.select(_silences)).all():
        rules = [rule for rule in config.constraints if record["constraint"] in (None, rule.name)]
        record["slice"] = spell_slice(record["slice"], rule_spellings(config, rules), strict=False)
        connection.execute(_silences.update().where(_silences.c.id == id).values(record=record))
    for id, source in connection.execute(sa.select(_inbox.c.id, _inbox.c.source)).all():
        if source in config.sources:
            body = connection.execute(sa.select(_inbox.c.body).where(_inbox.c.id == id)).scalar_one()
            if (respelt := respelt_frame(body, spellings_of([config.sources[source]]))) != body:
                connection.execute(_inbox.update().where(_inbox.c.id == id).values(body=respelt))
    for rule in config.constraints:
        _upgrade_history(connection, config, rule)


def _upgrade_kills(connection: sa.Connection, config: Config) -> None:
    """Kills whose slices become equal are merged. If any of them is engaged, the result is too."""
    merged: dict[str, dict[str, Any]] = {}
    rows = connection.execute(sa.select(_kills)).all()
    for old, record in sorted(rows, key=lambda row: (not row.record["engaged"], row.record["since"])):
        spellings = switch_spellings(config, record["switch"])
        record["slice"] = spell_slice(record["slice"], spellings, strict=False)
        kept = merged.setdefault(new := slice_key(record["switch"], record["slice"]), record)
        for key in ("incidents", "enforced"):
            kept[key] = list(dict.fromkeys([*kept[key], *record[key]]))
        if new != old:  # so that a release still follows its engagement
            connection.execute(_outbox.update().where(_outbox.c.thread == old).values(thread=new))
    connection.execute(_kills.delete())
    for new, record in merged.items():
        connection.execute(_kills.insert().values(place=new, record=record))


def _upgrade_incidents(connection: sa.Connection, config: Config) -> None:
    spellings = {name: spellings_of([source]) for name, source in config.sources.items()}
    for key, record in connection.execute(sa.select(_incidents)).all():
        slice = spell_slice(record["slice"], spellings.get(record["source"], {}), strict=False)
        if slice != record["slice"]:
            record["slice"] = slice
            connection.execute(_incidents.update().where(_incidents.c.key == key).values(record=record))


def _upgrade_history(connection: sa.Connection, config: Config, rule: Constraint) -> None:
    """Update the series ids in a constraint's chart samples, since an id is a hash of the slice.

    Each rewritten sample is stored as a single row that covers all ids.
    """
    schema = config.sources[rule.source]
    identity, fields = rule.identity(schema), rule.slice_fields(schema)
    prefix = f"watch/{rule.name}/{identity}"
    wanted = (_parts.c.name.startswith(f"{prefix}/{part}/") for part in ("slices/keys", "incidents"))
    query = sa.select(_parts.c.name, _parts.c.blob).where(_parts.c.source == rule.source, sa.or_(*wanted))
    parts = under(prefix, {row.name: row.blob for row in connection.execute(query)})

    def id_of(key: tuple[str, ...]) -> int:
        return series_id(identity, dict(zip(fields, key, strict=True)))

    ids = {id_of(old): id_of(new) for old, new in changed_keys(parts, schema, rule).values()}
    own = _history.c.name == rule.name
    for at in connection.scalars(sa.select(_history.c.at).where(own).distinct()).all() if ids else ():
        rows = connection.execute(sa.select(_history).where(own, _history.c.at == at)).all()
        points = np.frombuffer(b"".join(row.points for row in rows), _POINT).copy()
        points["id"] = [ids.get(id, id) for id in points["id"].tolist()]
        whole = {"first_id": 0, "last_id": 2**63 - 1, "points": points[np.argsort(points["id"])].tobytes()}
        connection.execute(_history.delete().where(own, _history.c.at == at))
        connection.execute(_history.insert().values(rows[0]._asdict() | whole))

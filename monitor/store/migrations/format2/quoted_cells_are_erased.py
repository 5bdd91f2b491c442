"""Erases the cell values that format 1 quoted in its messages about unreadable input.

They may be private text.
"""

import re
from typing import Any

import sqlalchemy as sa

from monitor.config import Config

_QUOTED = re.compile(r"""(?<=`: )(['"])(?:\\.|(?!\1).)*\1""")
_sources = sa.table("sources", sa.column("name"), sa.column("report", sa.JSON))
_inbox = sa.table("inbox", sa.column("id"), sa.column("account", sa.JSON))


def upgrade_rows(connection: sa.Connection, config: Config) -> None:
    for name, report in connection.execute(sa.select(_sources)).all():
        if sum(map(_unquote, report.get("accounts", {}).values())):
            connection.execute(_sources.update().where(_sources.c.name == name).values(report=report))
    for id, account in connection.execute(sa.select(_inbox)).all():
        if _unquote(account):
            connection.execute(_inbox.update().where(_inbox.c.id == id).values(account=account))


def _unquote(account: dict[str, Any]) -> bool:
    """Returns whether it had any reasons."""
    account["reasons"] = [_QUOTED.sub("a value", reason) for reason in account["reasons"]]
    return bool(account["reasons"])

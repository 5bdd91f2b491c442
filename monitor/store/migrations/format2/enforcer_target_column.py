"""An enforcer's row records what the receiver pointed at, so that an edit of the receiver can be noticed."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.add_column("outbox", sa.Column("target", sa.Text))

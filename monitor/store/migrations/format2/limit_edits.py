"""The store keeps the limits that each constraint has had."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.create_table(
        "limit_edits",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("low", sa.Double(), nullable=True),
        sa.Column("high", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name", "identity", "at", name="pk_limit_edits"),
    )

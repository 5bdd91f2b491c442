"""The store remembers the names and `by` fields that switches have had."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.create_table(
        "switch_history",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_switch_history"),
    )

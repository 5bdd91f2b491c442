"""A table of the last good blocks of each included file."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.create_table(
        "included_files",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("blocks", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_included_files"),
    )

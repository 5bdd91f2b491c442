"""A table of the replicas that could not load their edited file."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.create_table(
        "file_errors",
        sa.Column("replica", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("replica", "file", name="pk_file_errors"),
    )

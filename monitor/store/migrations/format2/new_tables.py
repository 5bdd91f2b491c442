"""The tables that format 2 adds."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    # The replicas that could not load their edited file.
    op.create_table(
        "file_errors",
        sa.Column("replica", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("replica", "file", name="pk_file_errors"),
    )
    # The last good blocks of each included file.
    op.create_table(
        "included_files",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("blocks", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_included_files"),
    )
    # The sums of each series by interval of time.
    op.create_table(
        "intervals",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("width", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("cells", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", "width", "at", "number", name="pk_intervals"),
    )
    # The limits that each constraint has had.
    op.create_table(
        "limit_edits",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("low", sa.Double(), nullable=True),
        sa.Column("high", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name", "identity", "at", name="pk_limit_edits"),
    )
    # The names and `by` fields that switches have had.
    op.create_table(
        "switch_history",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_switch_history"),
    )

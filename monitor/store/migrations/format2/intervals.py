"""The store keeps the sums of each series by interval of time."""

import sqlalchemy as sa
from alembic import op


def upgrade_tables() -> None:
    op.create_table(
        "intervals",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("width", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("cells", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", "width", "at", "number", name="pk_intervals"),
    )

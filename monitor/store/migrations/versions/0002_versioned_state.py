"""Store format 2, in which saved state carries a version. Its steps are in `migrations/format2`."""

from alembic import context, op

from rules.state.migration import steps

revision = "0002"
down_revision = "0001"

_STEPS = "monitor.store.migrations.format2"


def upgrade() -> None:
    for step in steps(_STEPS, "upgrade_tables"):
        step()
    if config := context.config.attributes.get("config"):
        for step in steps(_STEPS, "upgrade_rows"):
            step(op.get_bind(), config)

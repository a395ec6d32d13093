"""Adds the client's tools that a cell may call, and whether it is waiting for one."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("executions", sa.Column("tools", sa.JSON(none_as_null=True)))
    op.add_column(
        "executions", sa.Column("waiting", sa.Boolean, nullable=False, server_default=sa.false())
    )

"""Adds the column that marks an execution as a shell command."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("executions", sa.Column("command", sa.JSON(none_as_null=True)))

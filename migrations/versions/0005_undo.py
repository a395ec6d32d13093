"""Adds a session's undo mode, an execution's kind, and what is known of a version's state."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    undo = sa.Column("undo", sa.String, nullable=False, server_default="when_idle")
    op.add_column("sessions", undo)
    op.add_column("executions", sa.Column("kind", sa.String, nullable=False, server_default="cell"))
    op.add_column("versions", sa.Column("state_of", sa.Integer))
    op.add_column("versions", sa.Column("no_checkpoint", sa.String))
    rebuilt = sa.Column("rebuilt", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("versions", rebuilt)

"""Adds sessions' environment variables and secrets."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    count = sa.Column("environment", sa.Integer, nullable=False, server_default="0")
    op.add_column("sessions", count)
    op.add_column("checkpoints", sa.Column("environment", sa.Integer))
    op.create_table(
        "variables",
        sa.Column("session_id", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("secret", sa.Boolean, nullable=False),
        sa.Column("value", sa.Text),
        sa.PrimaryKeyConstraint("session_id", "name", name="pk_variables"),
        _of_session("fk_variables_session_id"),
    )
    op.create_table(
        "secret_values",
        sa.Column("session_id", sa.String, nullable=False),
        sa.Column("id", sa.String, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("session_id", "id", name="pk_secret_values"),
        _of_session("fk_secret_values_session_id"),
    )


def _of_session(name: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], name=name, ondelete="CASCADE")

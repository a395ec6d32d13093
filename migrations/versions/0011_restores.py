"""Counts a session's restores, since a rollback to its present version changes nothing else."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("restores", sa.Integer, nullable=False, server_default="0"))

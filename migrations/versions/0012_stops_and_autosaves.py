"""Keeps a stop with its conversation, and marks a kernel that has changes that no version holds."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("budgets", sa.Column("stopped", sa.String))
    op.add_column("sessions", sa.Column("touched_version", sa.Integer))

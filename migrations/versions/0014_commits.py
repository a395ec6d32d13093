"""Records each writer's latest write, so that it can tell whether a broken commit succeeded."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "commits",
        sa.Column("writer", sa.String, nullable=False),
        sa.Column("token", sa.String, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("writer", name="pk_commits"),
    )

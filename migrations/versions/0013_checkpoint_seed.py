"""Keeps the seed of a reseeded fork with the checkpoint that the fork began from."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("checkpoints", sa.Column("seed", sa.String))

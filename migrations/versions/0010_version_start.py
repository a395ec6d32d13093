"""Adds the files that a version began with, which a terminal may have changed since its parent."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("versions", sa.Column("start_manifest", sa.Integer))
    op.add_column("versions", sa.Column("start_uploads", sa.Integer))

"""Lets sessions share their files, and marks conversations whose languages do not yet."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("file_group", sa.String))
    op.create_index("ix_sessions_file_group", "sessions", ["file_group"])
    apart = sa.Column("files_apart", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("sessions", apart)
    op.add_column("sessions", sa.Column("notices", sa.JSON(none_as_null=True)))
    op.execute(
        "UPDATE sessions SET files_apart = true WHERE conversation_id IS NOT NULL AND budget_id IN"
        " (SELECT budget_id FROM sessions GROUP BY budget_id HAVING count(DISTINCT language) > 1)"
    )

"""Adds the encrypted variables that were passed to one command or cell.

Commands had theirs in the clear. A migration has no key, so it lists those commands, and the
server encrypts them as it starts.
"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("executions", sa.Column("env", sa.Text))
    op.execute(
        "INSERT INTO records (kind, name, value, size) SELECT 'plain-env', id, '', 0 "
        """FROM executions WHERE CAST(command AS TEXT) LIKE '%"env"%'"""
    )

"""Counts all rows against their key's storage, and hides sessions being copied or erased."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ROW_BYTES = 256
_OF_SESSIONS = {
    "executions": (2, ("code", "outcome", "pieces")),
    "events": (1, ("message",)),
    "manifests": (1, ("entries",)),
    "uploads": (1, ("path", "entry")),
    "documents": (1, ("notebook",)),
    "checkpoints": (1, ("runtime", "spec", "layout")),
}
"""How many rows one row of each table stands for, and the table's long columns."""
_BINARY = ("message", "entries", "notebook", "layout")


def upgrade() -> None:
    op.execute("ALTER TABLE sessions RENAME COLUMN output_bytes TO row_bytes")
    op.add_column(
        "sessions", sa.Column("hidden", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("orders", sa.Column("size", sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_orders_key_id_size", "orders", ["key_id", "size"])
    op.drop_index("ix_checkpoints_session_id_version", "checkpoints")
    op.create_index(
        "ix_checkpoints_session_id_of_version_version",
        "checkpoints",
        ["session_id", "of_version", "version"],
    )

    sums = " + ".join(
        f"(SELECT coalesce(sum({_size(rows, columns)}), 0) FROM {table}"
        " WHERE session_id = sessions.id)"
        for table, (rows, columns) in _OF_SESSIONS.items()
    )
    op.execute(f"UPDATE sessions SET row_bytes = {2 * _ROW_BYTES} + {sums}")
    op.execute(f"UPDATE orders SET size = {_size(1, ('request',))}")
    op.execute(f"UPDATE records SET size = {_size(1, ('name', 'value'))}")


def _size(rows: int, columns: tuple[str, ...]) -> str:
    lengths = (f"coalesce({_length(column)}, 0)" for column in columns)
    return " + ".join((str(rows * _ROW_BYTES), *lengths))


def _length(column: str) -> str:
    if column in _BINARY:
        return f"length({column})"
    if op.get_bind().dialect.name == "sqlite":
        return f"length(CAST({column} AS BLOB))"
    return f"octet_length(CAST({column} AS TEXT))"

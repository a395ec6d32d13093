"""Makes the audit record append-only. Only retention may delete from it, and nothing recent."""

from alembic import op

revision = "0002"
down_revision = "0001"

_KEPT_S = 30 * 86400
_REFUSAL = "'the audit record is append-only'"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
        now = "strftime('%s', 'now')"
    else:
        op.execute(
            "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$"
        )
        refuse = "EXECUTE FUNCTION refuse_audit_change()"
        now = "extract(epoch FROM now())"
    op.execute(f"CREATE TRIGGER audit_update BEFORE UPDATE ON audit FOR EACH ROW {refuse}")
    op.execute(
        "CREATE TRIGGER audit_delete BEFORE DELETE ON audit FOR EACH ROW "
        f"WHEN (OLD.at > {now} - {_KEPT_S}) {refuse}"
    )

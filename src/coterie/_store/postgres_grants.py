"""Keeping a PostgreSQL store usable, across a migration, by the roles that do not own it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from coterie._store.database import Database

_SELECT_TABLES = (
    "SELECT oid, relname FROM pg_class WHERE relnamespace = 'coterie'::regnamespace AND relkind = 'r'"
)
# The owner's rights are among these, since a superuser who migrates the store will own the new tables.
_SELECT_RIGHTS = """
SELECT DISTINCT privilege_type,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE relnamespace = 'coterie'::regnamespace AND relname = ANY(?)
"""
# A new table gets the rights to `runs` and to `letters`, from which even a role that removes no run deletes.
_USUAL_MODELS = ["runs", "letters"]
_OTHER_MODELS = {"pending_vectors": ["memories"]}


@contextmanager
def carrying_over_grants(database: Database) -> Iterator[None]:
    """Give each role the rights that it has now to the tables that are created within this block."""
    old_tables = set(database.rows(_SELECT_TABLES))
    yield
    for _, table in set(database.rows(_SELECT_TABLES)) - old_tables:
        models = _OTHER_MODELS.get(table, _USUAL_MODELS)
        for right, role, may_grant in database.rows(_SELECT_RIGHTS, models):
            option = "WITH GRANT OPTION" if may_grant else ""
            database.execute(f"GRANT {right} ON coterie.{table} TO {role} {option}")

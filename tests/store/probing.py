"""What tests use to put a value in a store, and to look at the store's file."""

import sqlite3
from contextlib import closing


def echo(value):
    """The smallest team: it returns its task."""
    return value


def run_sql(path, statement):
    """Run a statement on a SQLite file, behind the store's back, and return its rows."""
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()

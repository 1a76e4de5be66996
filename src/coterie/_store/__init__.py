"""The store: where runs, their journals and long-term memories are kept, in SQLite or PostgreSQL.

The rest of Coterie gets a `Store` from `open_store`. From the outside in:

- `open` finds the store that a user means, and the run that a name means.
- `store` is the async interface. It hands all work to one thread.
- `runs`, `listing`, `inbox` and `memories` hold the SQL that both databases share.
- `database` says what that SQL needs of a database, and `sqlite` and `postgres` provide it.
- `codec` turns events into rows and back, and `damage` checks that they are as they were written.
"""

from coterie._store.open import open_store
from coterie._store.records import Commit, InboxMessage, Lease, RunSummary
from coterie._store.store import Store

__all__ = ["Commit", "InboxMessage", "Lease", "RunSummary", "Store", "open_store"]

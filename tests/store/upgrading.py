"""The teams of the first store after the changelog's upgrade steps. New runs need these."""

from coterie import Pipeline
from tests.store.format_1 import teams

_parallel, *_rest = teams.TEAMS["parallel"].members

UPGRADED_TEAMS = teams.TEAMS | {
    "parallel": Pipeline(_parallel.model_copy(update={"on_error": "collect"}), *_rest)
}

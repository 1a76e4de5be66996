"""The names of the files that a workspace leaves out, whatever git says."""

# Programs make these again when they are missing, so they are never recorded.
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".coverage", ".DS_Store"})
_PRIVATE = frozenset(
    {".git", ".hg", ".svn", ".coterie", ".ssh", ".aws", ".netrc", ".npmrc", ".pypirc", ".git-credentials"}
)
_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")


def holds_keys(name: str) -> bool:
    """Return whether a file or a folder of this name is where keys or a project's history are kept."""
    name = name.lower()
    is_dotenv = name.startswith((".env.", ".env-", ".env_")) or name.endswith((".env", ".envrc"))
    return name in _PRIVATE or (is_dotenv and not name.endswith(_TEMPLATE_SUFFIXES))

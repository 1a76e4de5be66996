"""The limits on a workspace and on its commands."""

from coterie._foundation.textfile import MIB

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000
MAX_PROCESSES = 512
# A command that has printed this many bytes is stopped. Of less, the start and the end are kept.
MAX_OUTPUT_BYTES = 16 * MIB
KEPT_AT_START = 6000
KEPT_AT_END = 10_000


class TooLarge(ValueError):
    """Files are past a workspace's limit. The message is a clause such as "more than 50,000 files"."""


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES:
        raise TooLarge(f"more than {MAX_FILES:,} files")
    if size > MAX_BYTES:
        raise TooLarge(f"more than {MAX_BYTES // MIB} MiB")

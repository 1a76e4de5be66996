"""The limits on a picture or a document, whichever model it is for."""

MAX_BYTES = 50 * 2**20
# A text file that is read from a folder, or added to a task, has this limit.
MAX_TEXT_BYTES = 8 * 2**20
MAX_PIXELS = 100_000_000
MAX_PAGES = 10_000
MAX_CHARACTERS = 64_000_000
# A Word or PowerPoint file is a zip archive, which may unpack to this size.
MAX_UNPACKED_BYTES = 256 * 2**20
# The process that reads a file is stopped at these.
MAX_READER_MEMORY = 2 * 2**30
READER_TIMEOUT = 300.0

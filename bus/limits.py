"""Size and time limits. Input past a size limit is refused at once."""

MB = 1024 * 1024

MAX_SEATS = 256
MAX_LEVELS = 10_000
MAX_TEXT_BYTES = 1 * MB  # a brief, a goal or a message
MAX_DEFINITION_BYTES = 16 * MB  # also a polled response
MAX_MARKDOWN_LINES = 1_000_000  # the parser allocates about 200 bytes per line, however short
MAX_ARTIFACT_BYTES = 64 * MB  # applies only to artifacts that are parsed
MAX_COMMITTED_FILE_BYTES = 50 * MB  # GitHub warns at this size, and refuses twice as much
MAX_ADDED_FILES = 5_000  # in one directory tree, by one seat in one level
MAX_SNAPSHOT_FILES = 50_000  # in a shared checkout, that git neither tracks nor ignores
MAX_TEST_OUTPUT_BYTES = 64 * MB
MAX_JSON_DEPTH = 200
MAX_FRAME_BYTES = 128 * MB  # one message on the bus
REPLY_TIMEOUT_SECONDS = 60.0

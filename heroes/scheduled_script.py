"""The hero that wraps a scheduled script. Such a script calls no verbs, so exit code 0 is its check-in."""

import codecs
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from bus.errors import UsageError

_INTERPRETERS_BY_SUFFIX = {".py": ["python3"], ".sh": ["sh"]}
_MAX_SHEBANG_BYTES = 4096


def resolve_interpreter(script: Path) -> list[str]:
    """Return the arguments that precede `script` in its command."""
    try:
        with script.open("rb") as file:
            first_line = file.readline(_MAX_SHEBANG_BYTES)
    except OSError as error:
        raise UsageError(f"{script} cannot be read: {error.strerror}.") from None
    suffix = script.suffix.lower()
    # As in the kernel, everything after the program is one argument.
    shebang = os.fsdecode(first_line[2:]).strip().split(maxsplit=1) if first_line.startswith(b"#!") else []
    interpreter = shebang or _INTERPRETERS_BY_SUFFIX.get(suffix, [])
    if suffix != ".py":  # Python accepts both a byte order mark and CRLF
        if first_line.startswith(codecs.BOM_UTF8):
            raise UsageError(f"{script} begins with a byte order mark. Save it as UTF-8 without one.")
        if interpreter and first_line.endswith(b"\r\n"):
            raise UsageError(f"{script} has Windows (CRLF) line endings. Save it with Unix (LF) ones.")
    if not interpreter and not os.access(script, os.X_OK):
        raise UsageError(f"{script} is not executable and names no interpreter. Add a #! line, such as #!/bin/sh.")
    return interpreter


def compute_script_digest(script: Path) -> str:
    with script.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run_scheduled_script(script: str, approved_digest: str, *argv: str) -> int | str:
    """Return an exit code, or an error message. `approved_digest` is empty if no approval was required."""
    if os.environ["QUEST_TURN"] == "mail":
        return 0
    try:
        if approved_digest and compute_script_digest(Path(script)) != approved_digest:
            return f"{script} has changed since approval was requested, so it was not run."
        exit_code = subprocess.call(argv, stdin=subprocess.DEVNULL)
    except OSError as error:
        return f"{script} could not be run: {error}"
    if exit_code:
        return exit_code if exit_code > 0 else 128 - exit_code
    return subprocess.call(["quest", "stage", "complete"], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(run_scheduled_script(*sys.argv[1:]))

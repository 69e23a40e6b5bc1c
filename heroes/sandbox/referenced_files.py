"""Finding the files that a command names. `filesystem_layout` decides which of them to expose."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".fish", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


def find_referenced_files(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the regular files that `argv` names by an absolute path, as an argument or inside a shell command."""
    for token in {*argv, *(token for argument in argv for token in _iter_shell_tokens(argument))}:
        prefix = token.partition("/")[0]
        path = env.get("HOME", "") + token.removeprefix(prefix) if prefix in ("~", "$HOME", "${HOME}") else token
        if os.path.isabs(path) and os.path.isfile(path):
            yield Path(path)


def is_program(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.suffix in _SCRIPT_SUFFIXES or file.read(4).startswith((b"#!", b"\x7fELF"))
    return False


def _iter_shell_tokens(command: str) -> Iterator[str]:
    """Skip the targets of `>`, which must stay writable."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.push_token("")
    with suppress(ValueError):  # not every argument is valid shell syntax
        yield from (token for previous_token, token in pairwise(lexer) if ">" not in previous_token)

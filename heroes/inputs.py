"""The directory that holds exactly the files that a level `reads`."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from bus.errors import QuestError
from bus.messages import InputFile


def copy_inputs(inputs: Iterable[InputFile], directory: Path) -> None:
    """Copy rather than link, so that no reader can change what another will read."""
    directory.mkdir()
    for file in inputs:
        if file.source is not None and not _copy_and_verify(file.source, directory / file.name, file.digest):
            raise QuestError(f"its input {file.source} has changed since it passed its gate")


def _copy_and_verify(source: str, destination: Path, expected_digest: str | None) -> bool:
    if not os.path.isfile(source):
        return False
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    with destination.open("rb") as file:
        return expected_digest in (None, hashlib.file_digest(file, "sha256").hexdigest())

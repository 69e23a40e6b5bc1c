"""Checking an attempt's artifacts against its level's gate, and evaluating a `when` condition."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
lazy from jsonpointer import JsonPointer, JsonPointerException

from bus import limits
from bus.errors import QuestError
from bus.messages import InputFile
from bus.specs import ArtifactSchema, Condition, GateSpec, Level
from bus.system.environment import PYTHON_COMMAND
from bus.text import TEXT_ENCODING
from coordinator.jobs.command_runner import CommandRunner

_SCHEMA_TIMEOUT_SECONDS = 30


def find_violations(directory: Path, level: Level, runner: CommandRunner, log_path: Path) -> Iterator[str]:
    """Yield every way in which the files in the attempt's `directory` fail the gate."""
    gate, valid_names = level.accept or GateSpec(), set()
    for name in list_required_files(level):
        path = directory / name
        if not Path(os.path.realpath(path)).is_relative_to(directory):
            yield f"{name} links outside the attempt's directory"
        elif path.is_dir():
            yield f"{name} is a directory, and only files pass a gate"
        elif not path.is_file():
            yield f"{name} was not written to the attempt's directory"
        elif name in gate.non_empty and _is_blank(path):
            yield f"{name} is empty"
        else:
            valid_names.add(name)
    for schema in (schema for schema in gate.schemas if schema.artifact in valid_names):
        path = directory / schema.artifact
        if path.stat().st_size > limits.MAX_ARTIFACT_BYTES:
            yield f"{schema.artifact} is over a schema check's limit of {limits.MAX_ARTIFACT_BYTES // limits.MB} MB"
        elif mismatch := check_schema(path, schema, runner, log_path):
            yield f"{schema.artifact} does not match {schema.source}: {mismatch}"


def list_required_files(level: Level) -> list[str]:
    gate = level.accept or GateSpec()
    return list(dict.fromkeys([*level.writes, *gate.files, *gate.non_empty, *(s.artifact for s in gate.schemas)]))


def sync_and_hash(path: Path) -> str:
    """Return the artifact's digest, after making it as durable as the event that will record it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_schema(path: Path, schema: ArtifactSchema, runner: CommandRunner, log_path: Path) -> str | None:
    """Return why the JSON file does not match. It runs in a child, as a `pattern` can hold the GIL for ever."""
    argv = [*PYTHON_COMMAND, "-m", "coordinator.jobs.schema_check", str(path)]
    stdin = msgspec.json.encode(schema.document)
    failure = runner.run(argv, path.parent, os.environ, _SCHEMA_TIMEOUT_SECONDS, log_path, stdin)
    return failure and failure.removeprefix("exited with status 1:\n")


def evaluate_condition(condition: Condition, artifacts: list[InputFile]) -> bool:
    """Return whether any member's artifact meets `condition`. One that is missing or invalid does not."""
    return any(_meets_condition(condition, artifact) for artifact in artifacts)


def _meets_condition(condition: Condition, artifact: InputFile) -> bool:
    if artifact.source is None:
        return False
    try:
        path = Path(artifact.source)
        if not path.is_file() or path.stat().st_size > limits.MAX_ARTIFACT_BYTES:
            return False
        content = path.read_bytes()
        if artifact.digest and hashlib.sha256(content).hexdigest() != artifact.digest:
            raise QuestError(f"{path} has changed since it passed its gate. Restore it, or abort the run.")
        value = JsonPointer(condition.pointer).resolve(msgspec.json.decode(content.decode(TEXT_ENCODING)))
    except OSError, ValueError, RecursionError, JsonPointerException:
        return False
    return bool(value == condition.equals) and isinstance(value, bool) == isinstance(condition.equals, bool)


def _is_blank(path: Path) -> bool:
    with path.open(encoding=TEXT_ENCODING, errors="replace") as file:
        return not any(chunk.strip() for chunk in iter(lambda: file.read(65536), ""))

"""A front end's access to one project: queries to read its state, and the bus to change it."""

import os
import pwd
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

import typer

from bus.errors import QuestError
from bus.limits import REPLY_TIMEOUT_SECONDS
from bus.messages import Reply, Request
from bus.system.environment import SEAT_VARIABLE
from bus.system.project import Project
from coordinator.queries.project_reader import ProjectReader
lazy from bus.transport.client import BusClient


class ProjectClient:
    """For one thread. With no coordinator, a request waits `start_delay_seconds` for one before it starts one."""

    def __init__(self, directory: Path | None, *, start_delay_seconds: float = 0.0) -> None:
        self._directory, self._start_delay_seconds = directory, start_delay_seconds
        self._resources = ExitStack()

    @cached_property
    def project(self) -> Project:
        return Project.from_directory(self._directory)

    @cached_property
    def reader(self) -> ProjectReader:
        return self._resources.enter_context(ProjectReader(self.project))

    @cached_property
    def _bus(self) -> BusClient:
        return self._resources.enter_context(BusClient(self.project, start_delay_seconds=self._start_delay_seconds))

    def send_request[R: Reply](self, request: Request[R], timeout_seconds: float = REPLY_TIMEOUT_SECONDS) -> R:
        return self._bus.send_request(request, timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def get_client(ctx: typer.Context) -> ProjectClient:
    client: ProjectClient = ctx.obj
    return client


def require_user(action: str) -> None:
    if SEAT_VARIABLE in os.environ:
        raise QuestError(f"Only the user may {action}, not a hero in its turn.")


def format_user_identity(front_end: str) -> str:
    """Return the name under which the log records the user's decisions."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's uid often has no name
        name = f"user {os.getuid()}"
    return f"{name} ({front_end})"

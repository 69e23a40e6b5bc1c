"""Compiled triggers, in the form that the coordinator stores and evaluates."""

from typing import Literal

from msgspec import Struct

from bus.specs import ArtifactSchema

TriggerType = Literal["manual", "schedule", "file", "poll"]
FileEvent = Literal["create", "modify", "delete"]


class _BaseTrigger(Struct, frozen=True, tag_field="type"):
    @property
    def type(self) -> str:
        """The trigger's `type` in a definition."""
        return str(self.__struct_config__.tag)


class ManualTrigger(_BaseTrigger, frozen=True, tag="manual"):
    pass


class ScheduleTrigger(_BaseTrigger, frozen=True, tag="schedule"):
    cron: tuple[str, ...]  # disjoint cronsim expressions; the trigger is due when any of them matches
    timezone: str | None = None  # None means the local time zone


class FileTrigger(_BaseTrigger, frozen=True, tag="file"):
    paths: tuple[str, ...]  # files or directories, relative to the project
    events: tuple[FileEvent, ...]
    debounce: int  # seconds without a change before the trigger fires


class PollTrigger(_BaseTrigger, frozen=True, tag="poll"):
    url: str
    interval: int  # seconds
    input: str  # the name under which stages read the response
    schema: ArtifactSchema


Trigger = ManualTrigger | ScheduleTrigger | FileTrigger | PollTrigger

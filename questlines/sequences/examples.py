"""The working example that `quest sequence new` writes for each trigger type."""

from typing import Any

from questlines.definitions.json_schemas import JSON_SCHEMA_DIALECT
from questlines.sequences.file_format import SCHEMA_VERSION, SEQUENCE_FILE_NAME

_READ_ONLY = {"capabilities": ["read"]}
_FEED_URL = "https://example.com/releases/latest.json"
_SUMMARY_TASK = "Make a short summary of the latest changes in this project."
_RISKS_TASK = "Check the changes that summary.md describes, and make a list of their risks, worst first."
_COMMITS_TASK = "Make a short review of the commits since the last working day, or say that there were none."
_TRIAGE_TASK = "Make a list of the new and changed files in inbox/, with what each one asks for."
_IMPACT_TASK = "Make a short note on what the release in release.json means for this project."


def _build_stage(stage_id: str, artifact: str, task: str, **extra_keys: Any) -> dict[str, Any]:
    brief = f"{task} Write it to {artifact} in $CRYSTL_STAGE_DIR, then run: quest stage complete"
    common_keys = {"writes": [artifact], "accept": {"non_empty": [artifact]}, "timeout": "10m", "effects": "pure"}
    return {"id": stage_id, "size": "small", "brief": brief, **extra_keys, **common_keys}


EXAMPLES_BY_TRIGGER: dict[str, dict[str, Any]] = {
    "manual": {
        "description": "Summarises the latest work in this project, then reviews it.",
        "trigger": {"type": "manual"},
        "stages": [
            _build_stage("summarise", "summary.md", _SUMMARY_TASK),
            _build_stage("review", "review.md", _RISKS_TASK, reads=[{"stage": "summarise", "path": "summary.md"}]),
        ],
    },
    "schedule": {
        "description": "Each weekday morning, reviews what changed since the last working day.",
        "trigger": {"type": "schedule", "recurrence": "weekdays", "time": "09:00"},
        "stages": [_build_stage("review", "review.md", _COMMITS_TASK, permissions=_READ_ONLY)],
    },
    "file": {
        "description": "Triages the files that arrive in inbox/.",
        "trigger": {"type": "file", "paths": ["inbox"], "events": ["create", "modify"], "debounce": "30s"},
        "stages": [_build_stage("triage", "triage.md", _TRIAGE_TASK, permissions=_READ_ONLY)],
    },
    "poll": {
        "description": "Says what each new release in a feed means for this project.",
        "trigger": {"type": "poll", "url": _FEED_URL, "interval": "15m", "condition": "changed"},
        "inputs": {"release.json": "release.schema.json"},
        "stages": [_build_stage("assess", "impact.md", _IMPACT_TASK, reads=["release.json"], permissions=_READ_ONLY)],
    },
}


def build_example_files(sequence_id: str, name: str, trigger_type: str) -> dict[str, Any]:
    """Return the documents of a new sequence by file name, with the definition last."""
    example = EXAMPLES_BY_TRIGGER[trigger_type]
    schemas = {file: {"$schema": JSON_SCHEMA_DIALECT, "type": "object"} for file in example.get("inputs", {}).values()}
    definition = {"schema_version": SCHEMA_VERSION, "id": sequence_id, "name": name, **example}
    definition |= {"budget": {"wall_clock": "30m", "tokens": 1_000_000}, "stages": definition.pop("stages")}
    return schemas | {SEQUENCE_FILE_NAME: definition}

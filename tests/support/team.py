"""The team's heroes on the built-in agent, with a scripted model that completes any stage."""

import json
import re

import pytest

from tests.support.model_server import ModelServer, ToolStep

COMPLETE_STEP = ToolStep("shell", {"command": "quest stage complete"})


def parse_stage_name(prompt):
    return re.search(r"^Level \d+ of \d+: (.+)$", prompt, re.MULTILINE)[1]


def make_artifact(prompt, verdict="pass", route=None):
    """Return the path and the text of the artifact that a stage's `prompt` requires."""
    stage_directory = re.search(r"\(\$CRYSTL_STAGE_DIR\): (.+)$", prompt, re.MULTILINE)[1]
    name = re.search(r"it must hold: (.+)$", prompt, re.MULTILINE)[1]
    documents = {"verdict.json": {"verdict": verdict, "findings": []}, "route.json": route}
    text = json.dumps(documents[name]) if name in documents else f"# {name}\nBy {parse_stage_name(prompt)}."
    return f"{stage_directory}/{name}", f"{text}\n"


def make_artifact_steps(prompt, **artifact_options):
    """Return the steps that write a stage's artifact and check in."""
    path, text = make_artifact(prompt, **artifact_options)
    return [ToolStep("repo_writer", {"path": path, "content": text}), COMPLETE_STEP]


def write_single_stage_workflow(quest, name="chore", hero="developer", **fields):
    """Define a project workflow whose only stage writes done.md."""
    stage = {"id": "work", "hero": hero, "brief": "Work.", "writes": ["done.md"], "effects": "pure", **fields}
    quest.write_file(f".crystl/workflows/{name}/sequence.json", {"description": "Odd jobs.", "stages": [stage]})


def configure_builtin_agent(quest, model, **fields):
    model_config = {"provider": "openai-compatible", "name": "scripted", "base_url": f"{model.url}/v1"}
    quest.write_file(".crystl/config.json", {"default_agent": "builtin", "model": model_config, **fields})


@pytest.fixture
def team(quest):
    """The scripted model that every hero uses."""
    with ModelServer(make_artifact_steps) as model:
        configure_builtin_agent(quest, model)
        yield model

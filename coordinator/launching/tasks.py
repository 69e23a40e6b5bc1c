"""Building the run of a task: a request in natural language, carried out by a workflow."""

import logging

from bus.errors import UsageError
from bus.specs import ApprovalMode, RunSpec
from bus.system.project import Project
from bus.text import require_text_size
from coordinator.launching.run_specs import WarningHandler, build_compiled_spec
from questlines.sequences.workflows import compile_workflow


def build_task_spec(
    project: Project,
    workflow: str,
    prompt: str,
    *,
    approvals: ApprovalMode,
    search_path: str,
    on_warning: WarningHandler = logging.warning,
) -> RunSpec:
    goal, compiled = validate_prompt(prompt), compile_workflow(project, workflow, search_path=search_path)
    return build_compiled_spec(
        project,
        "task",
        compiled,
        on_warning,
        goal=goal,
        approvals=approvals,
        deliverable=compiled.deliverable,
        shares_checkout=all(level.effects == "pure" for level in compiled.questline.levels),
        push_verb=False,
    )


def validate_prompt(prompt: str) -> str:
    require_text_size("request", prompt)
    if not prompt.strip():
        raise UsageError("The request is empty. Say what you want done.")
    return prompt.strip()

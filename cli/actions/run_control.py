"""Acting on a run: deciding its approval requests, and merging its branch into the checkout."""

import os

from bus.errors import QuestError, UsageError
from bus.messages import DecideApproval
from bus.status import ApprovalStatus
from bus.text import to_single_line
from bus.verification import format_verification_heading
from cli.output import print_warning
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient
from coordinator.launching.run_specs import WarningHandler
lazy from coordinator.workspaces.checkout_merge import merge_into_checkout


def list_pending_approvals(client: ProjectClient) -> list[ApprovalStatus]:
    pending = []
    for summary in client.reader.list_runs(states=["running"]):
        watcher = RunWatcher(client, summary.run)
        watcher.refresh_state()
        pending += watcher.run.list_pending_approvals()
    return sorted(pending, key=lambda approval: approval.requested_at)


def decide_approval(
    client: ProjectClient,
    approval_id: str,
    allowed: bool,
    by: str,
    reason: str,
    always: bool = False,
    prefix: tuple[str, ...] = (),
) -> str:
    """`approval_id` is a run's id, or a prefix of it, then "-" and a number."""
    run_prefix, _, number = approval_id.rpartition("-")
    if not run_prefix:
        raise UsageError(f"'{approval_id}' is not a request's id. Take one from the list of approvals.")
    run_id = client.reader.find_run(run_prefix).run
    return client.send_request(DecideApproval(run_id, f"{run_id}-{number}", allowed, by, reason, always, prefix)).text


def merge_run(
    client: ProjectClient,
    run_id: str,
    on_warning: WarningHandler = print_warning,
    *,
    message: str | None = None,
    force: bool = False,
) -> str:
    run = client.reader.open_run(run_id)
    if run.spec.isolation is None:
        raise UsageError(f"Run {run.id} worked in your checkout, so it has no branch to merge.")
    if run.state == "running":
        raise UsageError(f"Run {run.id} is still running. Wait for it, or pause it.")
    if (objection := run.merge_objection) and not force:
        raise QuestError(f"Nothing was merged. {objection}\nTo merge it anyway, run `quest merge {run.id} --force`.")
    message = message or to_single_line(run.spec.goal.strip().partition("\n")[0] or run.name, 72)
    result = merge_into_checkout(client.project, run.id, run.spec.isolation, os.environ, message)
    if run.state != "cleared":
        on_warning(f"The run is {run.state}, so this is only part of the work, and it may not pass its tests.")
    elif run.verification.state == "not_run" and run.is_expected_to_be_tested:
        on_warning(format_verification_heading(run.verification))
    return result

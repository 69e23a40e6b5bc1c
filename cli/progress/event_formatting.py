"""Formatting events as plain lines, for a pipe or a log file."""

from bus import events as e
from bus.merge_feedback import describe_withheld_path
from bus.output_excerpts import to_failure_line
from bus.specs import USER
from bus.text import escape_controls, to_single_line
from bus.verification import format_verification
from coordinator.queries.run_view import RunView
from coordinator.queries.status_projection import describe_limit


def format_event(run: RunView, event: e.Event) -> str | None:
    """`run` is the state just after `event`. Return None for an event that is of no interest to the user."""
    match event:
        case e.CheckedIn(seat_name, _, outcome, by, reason):
            label = "blocked by the coordinator" if by == "coordinator" else outcome
            return f"  {seat_name}: {label}{f': {to_failure_line(reason, 500)}' if reason else ''}"
        case e.TurnEnded() | e.AttemptStarted(attempt=1):
            return None
        case e.RunAdmitted():
            setup = run.spec.isolation and run.spec.isolation.setup
            note = f"\n  Each worktree first runs `{to_single_line(setup)}`; see `quest logs`." if setup else ""
            return f"{to_single_line(run.name)} (run {run.id}){note}"
        case e.LevelOpened(number):
            level = run.get_level(number).spec
            return f"▸ Level {number} of {run.level_count}: {level.title}. {to_single_line(level.summary)}"
        case e.LevelCleared(number):
            return f"✓ Level {number} cleared"
        case e.LevelSkipped(number):
            return f"– Level {number} skipped: {run.get_level(number).spec.title}"
        case e.LevelFailed(number):
            return f"✗ Level {number} failed"
        case e.LevelsRevised(action, number, _, by):
            return f"  {by}: {action} level {number}"
        case e.AttemptStarted(seat_name, _, attempt):
            return f"  {seat_name}: attempt {attempt}"
        case e.AttemptFailed(seat_name, _, reason):
            return f"  {seat_name}: attempt failed: {to_failure_line(reason, 500)}"
        case e.AttemptInterrupted(seat_name):
            return f"  {seat_name}: attempt cut short by a crash"
        case e.LimitReached(seat_name, _, reason, resumes_at):
            return f"  {seat_name}: limited {describe_limit(to_single_line(reason, 500), resumes_at)}"
        case e.AgentReplaced(seat_name, agent):
            return f"  {seat_name}: {agent} takes the seat"
        case e.MergeConflicted(seat_name, _, files):
            return f"  {seat_name}: merge conflict in {to_single_line(', '.join(files), 500)}"
        case e.WorkWithheld(seat_name, _, paths, returned) if paths:
            causes = to_single_line("; ".join(map(describe_withheld_path, paths)), 500)
            return f"  {seat_name}: {'returned' if returned else 'not merged'}: {causes}"
        case e.VerifyFailed(number, output, _, verification):
            is_verify = verification is None or verification.command == run.get_level(number).spec.verify
            reason = (verification and verification.reason) or to_failure_line(output, 500)
            return f"  {'verify' if is_verify else 'tests'} failed: {reason}"
        case e.VerificationRecorded(_, verification, reproduction=True):
            return f"  Tests fail as required: {verification.reason}"
        case e.VerificationRecorded(_, verification):
            return "\n".join(f"  {line}" for line in format_verification(verification))
        case e.MessageSent(sender, to, text):
            return f"  {sender} → {to}: {to_single_line(text, 2000 if to == USER else 200)}"
        case e.ApprovalRequested(seat_name, approval_id, _, tool) if run.spec.approvals == "ask":
            indented = escape_controls(event.full_detail).replace("\n", "\n    ")
            commands = f"`quest approve {approval_id}` or `quest deny {approval_id}`"
            return f"  {seat_name} asks to use {to_single_line(tool)}; {commands}:\n    {indented}"
        case e.ApprovalDecided(_, approval_id, allowed, by, reason) if run.spec.approvals != "auto":
            suffix = f": {to_single_line(reason)}" if reason else ""
            return f"  {approval_id} {'approved' if allowed else 'denied'} by {by}{suffix}"
        case e.NoticeAdded(text):
            return f"  {text}"
    return None

"""Building what a host is sent: its seat's configuration, and the request for each turn."""

import os
from collections import Counter

from bus.merge_feedback import format_withheld_instructions
from bus.messages import Assignment, InputFile, Mailbox, SeatConfig, TurnRequest
from bus.specs import ArtifactRef, Capability, CheckSettings
from bus.system.project import Project, RunPaths
from bus.text import to_single_line
from coordinator.core.state import LevelProgress, Run, SeatState, TurnState
from coordinator.queries.status_projection import describe_retry_reason, get_workspace_path
from coordinator.runtime.run_repository import LoadedRun
from coordinator.workspaces.variables import build_workspace_variables

_MAX_RECAP_NAMES, _MAX_RECAP_NOTES = 12, 12


def build_seat_config(project: Project, loaded: LoadedRun, seat: SeatState) -> SeatConfig:
    run, checks = loaded.run, loaded.run.spec.checks or CheckSettings()
    spec, workspace = run.spec, str(get_workspace_path(project, run, seat.seat.name))
    is_sealed = bool(spec.isolation and spec.isolation.per_seat)
    # A remote host has its own checkout and ports.
    variables = (
        {}
        if spec.cluster
        else build_workspace_variables(project, run.id, spec.isolation, seat.seat.name, loaded.get_environment())
    )
    encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    return SeatConfig(
        seat.seat,
        list(run.seats),
        spec.goal,
        spec.questline.description,
        workspace,
        is_sealed,
        seat.session,
        checks.test_command if run.has_tests or spec.open_room else None,
        spec.isolation.base if spec.isolation else checks.head,
        encoded,
    )


def build_turn_request(loaded: LoadedRun, seat_name: str, turn: TurnState, mailbox: Mailbox | None) -> TurnRequest:
    run, paths = loaded.run, loaded.paths
    progress = run.levels[turn.level - 1]
    level, assignment = progress.level, None
    if turn.attempt:
        assignment = Assignment(
            turn.attempt,
            f"{paths.artifacts}/{run.get_attempt_subdirectory(level, seat_name, turn.attempt)}",
            level.title,
            level.brief,
            resolve_inputs(paths, run, level.reads) if level.reads else [],
            level.writes,
            level.accept,
            level.verify,
            _get_recap(loaded) if level.includes_recap else "",
            _build_retry_context(paths, run, seat_name) if turn.attempt > 1 or progress.answer else [],
            "" if run.description == run.spec.questline.description else run.description,
            level.tests,
            level.read_only,
        )
    return TurnRequest(
        turn.number,
        turn.level,
        len(run.levels),
        assignment,
        mailbox,
        level.capabilities if turn.attempt else _get_mail_turn_capabilities(run, seat_name, turn.level),
        level.is_stage,
        level.starts_new_conversation,
        level.approval_only,
        loaded.worktree_sync.revision if loaded.worktree_sync else "",
    )


def resolve_input(paths: RunPaths, run: Run, artifact: ArtifactRef) -> list[InputFile]:
    """Return the files that `artifact` refers to. If its level had several members, each name starts with a seat."""
    if artifact.stage is None:
        return [InputFile(artifact.path, f"{paths.inputs}/{artifact.path}")]
    producer = run.finished_levels.get(artifact.stage)
    if producer is None or not producer.members:
        return [InputFile(artifact.path, None)]
    files = []
    for seat_name, member in producer.members.items():
        name = artifact.path if len(producer.members) == 1 else f"{seat_name}/{artifact.path}"
        digest = (member.digests or {}).get(artifact.path)
        directory = f"{paths.artifacts}/{run.get_attempt_subdirectory(producer.level, seat_name, member.attempts)}"
        files.append(InputFile(name, f"{directory}/{artifact.path}" if digest else None, digest))
    return files


def resolve_inputs(paths: RunPaths, run: Run, artifacts: tuple[ArtifactRef, ...]) -> list[InputFile]:
    """A path that is read from several levels gets the level's id as a prefix."""
    path_counts, files = Counter(artifact.path for artifact in artifacts), []
    for artifact in artifacts:
        for file in resolve_input(paths, run, artifact):
            if path_counts[artifact.path] > 1 and artifact.stage:
                file.name = f"{artifact.stage}/{file.name}"
            files.append(file)
    return files


def _get_mail_turn_capabilities(run: Run, seat_name: str, level_number: int) -> tuple[Capability, ...] | None:
    """Use those of the seat's nearest level, so that mail cannot take a hero out of its sandbox."""
    earlier = (p.level for p in reversed(run.levels[:level_number]) if seat_name in p.members)
    later = (p.level for p in run.levels[level_number:] if run.seats[seat_name].seat.is_on_roster(p.level.roster))
    return (next(earlier, None) or next(later, None) or run.levels[level_number - 1].level).capabilities


def _build_retry_context(paths: RunPaths, run: Run, seat_name: str) -> list[str]:
    progress = run.current
    member, lines = progress.members[seat_name], []
    if member.retry_reason:
        reason = describe_retry_reason(member.retry_reason)
        directory = paths.artifacts / run.get_attempt_subdirectory(progress.level, seat_name, member.attempts - 1)
        lines.append(f"Your last attempt did not count: {reason}\nIts directory was {directory}")
        if member.retry_reason.kind == "work_returned":
            lines.append(format_withheld_instructions(run.withheld[run.get_worktree_owner(seat_name)]))
            lines.append("The rest of your work is still in the worktree. Deal with these, and check in again.")
    if progress.verify_output:
        lines.append(f"This level was reopened, because the party's work failed its checks: {progress.verify_output}")
    if progress.answer:
        lines.append(f"The user says: {progress.answer}")
    return lines


def _get_recap(loaded: LoadedRun) -> str:
    """The recap is cached and of bounded length, or a level's cost would be quadratic in its party's size."""
    run = loaded.run
    if loaded.cached_recap[0] != run.level_number:
        finished_levels = (run.levels[index] for index in reversed(range(run.finished_count)))
        previous = next((progress for progress in finished_levels if progress.members), None)
        loaded.cached_recap = (run.level_number, _format_recap(previous) if previous else "")
    return loaded.cached_recap[1]


def _format_recap(progress: LevelProgress) -> str:
    seats_by_outcome: dict[str | None, list[str]] = {}  # those that gave no reason
    notes = []
    for seat_name, member in progress.members.items():
        if member.reason:
            note = f"- {seat_name}: {member.outcome}: {to_single_line(member.reason, 500)}"
            notes.append((member.outcome != "blocked", note))
        else:
            seats_by_outcome.setdefault(member.outcome, []).append(seat_name)
    lines = ["How the party checked in on the last level:"]
    for outcome, names in seats_by_outcome.items():
        lines.append(f"- {', '.join(names) if len(names) <= _MAX_RECAP_NAMES else f'{len(names)} heroes'}: {outcome}")
    lines += (note for _, note in sorted(notes)[:_MAX_RECAP_NOTES])
    if len(notes) > _MAX_RECAP_NOTES:
        lines.append(f"- {len(notes) - _MAX_RECAP_NOTES} more: see `quest_level status --json`")
    return "\n".join(lines)

"""Executing one job. It is planned on the loop, which may read the run's state, and then run on another thread."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import msgspec

from bus.errors import QuestError
from bus.masking import mask_text
from bus.messages import InputFile
from bus.specs import GateCommand
from bus.system.files import delete_path
from bus.system.project import Project
from bus.system.sandbox_placeholders import remove_sandbox_placeholders
from coordinator.core import jobs, merging
from coordinator.core.jobs import Job, JobResult
from coordinator.crash_points import trigger_crash_point
from coordinator.jobs import gates
from coordinator.jobs.command_runner import CommandRunner
from coordinator.queries.status_projection import get_workspace_path
from coordinator.runtime import turn_messages
from coordinator.runtime.run_repository import LoadedRun
from coordinator.workspaces.variables import build_workspace_variables
from heroes.inputs import copy_inputs
from heroes.reaper import HostProcess, terminate_leftover_processes, terminate_tagged_processes
from heroes.transcript import RotatingTranscript
lazy from coordinator.jobs.check_jobs import CheckJobs
lazy from coordinator.verification.suite_runner import SuiteRunner
lazy from coordinator.workspaces.command_runner import WorktreeCommandRunner, get_maintenance_capabilities
lazy from coordinator.workspaces.manager import BackupBranch, WorktreeManager
lazy from heroes.sandbox import Confinement, confine_command

_LOCK_POLL_SECONDS = 0.1
_network_lock = threading.Lock()  # held by a test command that shares the machine's ports, in any of the project's runs

type ActivityReporter = Callable[[list[str], str], None]  # takes the seats, and what they are waiting for


class JobExecutor:
    def __init__(
        self,
        project: Project,
        loaded: LoadedRun,
        job: Job,
        cancelled: threading.Event,
        report_activity: ActivityReporter,
    ) -> None:
        run = self._run = loaded.run
        self._project, self._job, self._paths, self._cancelled = project, job, loaded.paths, cancelled
        self._level, self._env, self._report_activity = run.current.level, loaded.get_environment(), report_activity
        self._seat = job.seat if isinstance(job, jobs.GateJob) else None
        self._members = [self._seat] if self._seat else list(run.current.members)
        self._variables = {"QUEST_RUN": run.id, "QUEST_LEVEL": str(run.level_number)}
        self._runner = CommandRunner(self._paths.get_job_directory(self._seat), cancelled)

    def plan_work(self) -> Callable[[], JobResult]:
        run, work = self._run, self._select_work()
        has_own_worktree = self._seat is not None and bool(run.get_worktree_owner(self._seat))
        seat_names = self._members if has_own_worktree else [] if run.open_turn_count else run.seats
        idle_workspaces = {
            get_workspace_path(self._project, run, name)
            for name in seat_names
            if any(agent.driver in ("claude", "codex") for agent in run.seats[name].seat.hero.agents)
        }

        def run_work() -> JobResult:
            for workspace in idle_workspaces:
                remove_sandbox_placeholders(workspace)
            return work()

        return run_work

    def _select_work(self) -> Callable[[], JobResult]:
        run, level = self._run, self._level
        match self._job:
            case jobs.GateJob(seat=seat_name):
                attempt = run.current.members[seat_name].attempts
                self._variables |= {"QUEST_HERO": seat_name, "QUEST_ATTEMPT": str(attempt)}
                inputs = turn_messages.resolve_inputs(self._paths, run, level.reads)
                hosts = self._list_hosts(run.seats if run.current.has_exclusive_gate else [seat_name])
                return partial(self._run_gate, run.get_attempt_subdirectory(level, seat_name, attempt), inputs, hosts)
            case jobs.ConditionJob() if condition := level.when:
                artifacts = turn_messages.resolve_input(self._paths, run, condition.artifact)
                return lambda: JobResult(None if gates.evaluate_condition(condition, artifacts) else "false")
            case jobs.PrepareJob() | jobs.MergeJob() if run.spec.isolation is None:
                reports_edits = level.read_only and isinstance(self._job, jobs.MergeJob)
                return partial(self._create_check_jobs().take_snapshot, reports_edits=reports_edits)
            case jobs.BaselineJob():
                return self._create_check_jobs().take_baseline
            case jobs.MergeJob() if level.read_only:
                seat_names = merging.list_seats_to_merge(run)
                return lambda: JobResult(merges=self._worktrees.list_edits(seat_names))
            case jobs.PrepareJob():
                return lambda: _report_backups(self._worktrees.prepare_worktrees(list(run.seats)))
            case jobs.MergeJob():
                seat_names, policy = merging.list_seats_to_merge(run), merging.build_return_policy(run)
                return partial(self._merge_seats, seat_names, f"{run.name}: {level.title}", policy)
            case jobs.VerifyJob():
                return partial(self._run_checks, self._create_check_jobs(), self._list_hosts(run.seats))
        return partial(self._clean_up, is_final=run.stopping is not None and run.stopping.state != "parked")

    def _run_gate(self, subdirectory: str, inputs: list[InputFile], hosts: list[HostProcess]) -> JobResult:
        level, directory, evidence = (
            self._level,
            self._paths.artifacts / subdirectory,
            self._paths.evidence / subdirectory,
        )
        directory.mkdir(parents=True, exist_ok=True)  # a remote host uploads no empty directory
        violations = list(gates.find_violations(directory, level, self._runner, evidence / "schema.log"))
        command = level.accept.command if level.accept else None
        if command and not violations:
            failure = self._prepare_gate(hosts) or self._run_gate_command(command, directory, inputs, evidence)
            # The command may have changed the files.
            violations += (
                [failure] if failure else gates.find_violations(directory, level, self._runner, evidence / "schema.log")
            )
        accepted_names = [] if violations else gates.list_required_files(level)
        digests = {name: gates.sync_and_hash(directory / name) for name in accepted_names}
        trigger_crash_point("in-gate")
        evidence.mkdir(parents=True, exist_ok=True)
        objections = list(map(mask_text, violations))  # a schema error quotes the artifact
        report = {"passed": not violations, "time": time.time(), "objections": objections, "sha256": digests}
        (evidence / "gate.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))
        return JobResult(f"the gate refused it: {'; '.join(violations)}" if violations else None, digests=digests)

    def _run_gate_command(
        self, command: GateCommand, directory: Path, inputs: list[InputFile], evidence: Path
    ) -> str | None:
        cwd, argv = get_workspace_path(self._project, self._run, self._seat), ["/bin/sh", "-c", command.run]
        self._runner.tag_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._runner.tag_directory, ignore_cleanup_errors=True) as temporary:
            inputs_directory, scratch = Path(temporary, "inputs"), Path(temporary, "scratch")
            copy_inputs(inputs, inputs_directory)
            env = self._build_environment() | {
                "CRYSTL_STAGE_DIR": str(directory),
                "QUEST_INPUTS": str(inputs_directory),
            }
            if command.capabilities is not None:
                scratch.mkdir()
                hidden = self._project.list_private_directories()
                confinement = Confinement(command.capabilities, cwd, (), (directory, inputs_directory), hidden, scratch)
                argv, env = confine_command(argv, env, confinement)
            with self._hold_network() if command.shares_network else nullcontext():
                failure = self._runner.run(argv, cwd, env, command.timeout, evidence / "command.log")
        return failure and f"`{command.run}`{'' if command.capabilities is None else ', in its sandbox,'} {failure}"

    def _run_checks(self, check_jobs: CheckJobs, hosts: list[HostProcess]) -> JobResult:
        terminate_leftover_processes(hosts)
        return check_jobs.run_checks()

    def _create_check_jobs(self) -> CheckJobs:
        suite_runner = SuiteRunner(self._project, self._runner, self._hold_network)
        return CheckJobs(
            self._project, self._run, self._env, suite_runner, self._worktree_runner, lambda: self._worktrees
        )

    def _prepare_gate(self, hosts: list[HostProcess]) -> str | None:
        """Returns why the dependencies could not be updated."""
        terminate_leftover_processes(hosts)
        return self._worktrees.update_dependencies(self._seat) if self._run.spec.isolation else None

    def _list_hosts(self, seat_names: Iterable[str]) -> list[HostProcess]:
        seats = () if self._run.spec.cluster else (self._run.seats[name] for name in seat_names)
        return [
            HostProcess(
                self._paths.get_host_directory(s.seat.name, s.host.generation), s.host.pid, s.seat.hero.agent.driver
            )
            for s in seats
            if s.host
        ]

    @contextmanager
    def _hold_network(self) -> Iterator[None]:
        seat_names, has_waited = [] if isinstance(self._job, jobs.BaselineJob) else self._members, False
        while not _network_lock.acquire(timeout=_LOCK_POLL_SECONDS):
            self._report_activity(seat_names, "waiting for the tests of another run, or the baseline, to end")
            has_waited = True
            if self._cancelled.is_set():
                raise QuestError("Cancelled.")
        try:
            self._report_activity(seat_names if has_waited else [], "")
            yield
        finally:
            _network_lock.release()

    def _build_environment(self) -> dict[str, str]:
        variables = build_workspace_variables(
            self._project, self._run.id, self._run.spec.isolation, self._seat, self._env
        )
        return self._env | variables | self._variables

    def _merge_seats(self, seat_names: list[str], message: str, policy: merging.ReturnPolicy) -> JobResult:
        merges = self._worktrees.merge_seats(seat_names, message, policy)
        trigger_crash_point("in-merge")
        return JobResult(merges=merges, commit=self._worktrees.get_branch_tip())

    def _clean_up(self, *, is_final: bool) -> JobResult:
        terminate_tagged_processes([self._paths.seats])
        if not is_final:
            if self._run.spec.isolation:
                self._worktrees.update_run_worktree()
            return JobResult()
        shutil.rmtree(self._paths.seats, ignore_errors=True)
        delete_path(self._paths.checks)
        return _report_backups(
            self._worktrees.save_unmerged_work(list(self._run.seats)) if self._run.spec.isolation else []
        )

    @property
    def _worktrees(self) -> WorktreeManager:
        assert self._run.spec.isolation is not None
        return WorktreeManager(self._project, self._run.id, self._run.spec.isolation, self._env, self._worktree_runner)

    @property
    def _worktree_runner(self) -> WorktreeCommandRunner:
        capabilities = get_maintenance_capabilities(progress.level for progress in self._run.levels)
        return WorktreeCommandRunner(
            self._project, self._run.id, capabilities, self._cancelled, self._show_setup_output
        )

    def _show_setup_output(self, seat_name: str | None, text: str) -> None:
        """A worktree with no seat is the members' own, unless each of them has one."""
        isolation = self._run.spec.isolation
        is_own = seat_name or (isolation and not isolation.per_seat)
        seat_names = [seat_name] if seat_name else self._members
        if is_own:
            self._paths.logs.mkdir(parents=True, exist_ok=True)
            for name in seat_names:
                RotatingTranscript(self._paths.get_transcript_path(name)).write(text)
        if (is_own or isinstance(self._job, jobs.VerifyJob)) and (line := text.rstrip().rpartition("\n")[2]):
            self._report_activity(seat_names, f"setup: {line}")


def _report_backups(backups: Iterable[BackupBranch]) -> JobResult:
    return JobResult(
        notices=[f"Work of {b.seat} that was not merged is kept on the branch {b.branch}." for b in backups]
    )

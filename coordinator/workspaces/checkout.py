"""The user's repository: the base of an isolated run, and the lock on the run's refs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from bus.errors import QuestError, UsageError
from bus.specs import Isolation
from bus.system.files import hold_lock
from bus.system.git import GIT_TIMEOUT_SECONDS, GitRunner
from bus.system.project import Project
from bus.text import decode_text
from coordinator.environments.plan import plan_environment
from coordinator.workspaces import ref_names
from coordinator.workspaces.private_repository import SourceRepository


def open_repository(project: Project, env: Mapping[str, str]) -> GitRunner:
    """Return a runner at the root of the checkout that contains `project`."""
    git = GitRunner.from_directory(project.root, env)
    exit_code, stdout, stderr = git.run("rev-parse", "--show-toplevel", allowed_exit_codes=(0, 128))
    if exit_code:
        cause = decode_text(stderr).strip()
        raise UsageError(f"This needs a git repository, and {project.root} is not in one. Git says: {cause}")
    return replace(git, cwd=project.root / os.fsdecode(stdout).removesuffix("\n"))


def plan_isolation(project: Project, *, per_seat: bool, setup: str | None) -> tuple[Isolation, list[str]]:
    """Return the isolation of a run that starts now, and the uncommitted paths that the run would not see.

    Raises UsageError if its worktrees could not reproduce the checkout's environment.
    """
    git = open_repository(project, os.environ)
    if not (base := git.resolve_revision("HEAD")):
        raise UsageError(f"The repository at {git.cwd} has no commit for a worktree to start from. Make one.")
    isolation = Isolation(base, per_seat, setup, get_subdirectory(git, project))
    layout = plan_environment(git, isolation, os.environ).layout
    copied_paths = {*layout.directories, *layout.files}
    uncommitted = list_uncommitted_paths(git, include_untracked=True)
    return isolation, [path for path in uncommitted if path.removesuffix("/") not in copied_paths]


def get_subdirectory(git: GitRunner, project: Project) -> str:
    return replace(git, cwd=project.root)("rev-parse", "--show-prefix").removesuffix("/")


def list_uncommitted_paths(git: GitRunner, *, include_untracked: bool) -> list[str]:
    option = f"--untracked-files={'normal' if include_untracked else 'no'}"
    return [line[3:] for line in git.read_fields("status", "--porcelain", "-z", "--no-renames", option)]


def find_files_missing_from_head(project: Project, files: Sequence[str]) -> list[str]:
    """Ignored files are not reported, since `setup` may create them."""
    git = open_repository(project, os.environ)
    staged = git.read_fields("diff", "-z", "--name-only", "--diff-filter=A", "--no-renames", "HEAD", "--", *files)
    return staged + git.read_fields("ls-files", "-z", "--others", "--exclude-standard", "--", *files)


@contextmanager
def lock_run_refs(project: Project, run_id: str, env: Mapping[str, str]) -> Iterator[SourceRepository]:
    """Our git processes inherit this lock. So once it is acquired none is running, and git's lock files are stale."""
    git, directory = open_repository(project, env), project.get_run_paths(run_id).internal
    try:
        project.create_state_directory()
        directory.mkdir(parents=True, exist_ok=True)
        with hold_lock(directory / "git.lock", GIT_TIMEOUT_SECONDS) as lock_fd:
            source = SourceRepository(replace(git, lock_descriptors=(lock_fd,)))
            for prefix in ref_names.list_ref_prefixes(run_id):
                for pattern in (f"{prefix}.lock", f"{prefix}/*.lock"):
                    for path in source.common_directory.glob(pattern):
                        path.unlink(missing_ok=True)
            yield source
    except OSError as error:
        raise QuestError(f"Could not access the files of run {run_id}: {error}") from error

"""Pushing the work of a run in the user's checkout.

Nothing shows who wrote a file there, and the user may save one at any time. So a push has only the files that the
hero names, and of those only the changes since the run began. The index, HEAD and the files do not change.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import basename, normpath, relpath

from bus import limits
from bus.errors import QuestError, UsageError
from bus.specs import Agent, Isolation
from bus.system import git_trees
from bus.system.files import write_atomically
from bus.system.git import GitRunner
from bus.system.manifests import is_named_in
from bus.system.project import Project
from bus.text import format_path_list
from coordinator.workspaces.checkout import get_subdirectory, lock_run_refs, open_repository
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.exporting import open_exporter
from coordinator.workspaces.pushing import Pusher, get_default_remote
from coordinator.workspaces.ref_names import get_run_branch
from coordinator.workspaces.screening import ChangeScreen, list_distinct

_USER_CHANGES_FILE, _START_COMMIT_FILE = "uncommitted.json", "start-commit"


def record_uncommitted_changes(project: Project, run_id: str, env: Mapping[str, str]) -> None:
    """Record the state of the checkout before a run starts."""
    git, directory = open_repository(project, env), project.get_run_paths(run_id).internal
    if not (directory / _USER_CHANGES_FILE).exists() and git("remote") and (head := git.resolve_revision("HEAD")):
        project.create_state_directory()
        changes = git_trees.diff_trees(git, head, git_trees.snapshot_worktree(git))
        write_atomically(directory / _START_COMMIT_FILE, head.encode())
        write_atomically(directory / _USER_CHANGES_FILE, json.dumps({p: c.new for p, c in changes.items()}).encode())


def push_checkout(
    runner: WorktreeCommandRunner, env: Mapping[str, str], agent: Agent, paths: Sequence[str], message: str
) -> str:
    """`paths` are relative to the project. With none, the files are those that the hero's script names."""
    project, run_id = runner.project, runner.run_id
    with lock_run_refs(project, run_id, env) as source:
        git, subdirectory = source.git, get_subdirectory(source.git, project)
        get_default_remote(git)
        base, start_tree = _read_start_state(git, project.get_run_paths(run_id).internal)
        with open_exporter(source, Isolation(base, False, None, subdirectory), runner, env) as exporter:
            changes = git_trees.diff_trees(exporter.git, start_tree, git_trees.snapshot_worktree(exporter.git))
            named_paths = [normpath(f"{subdirectory or '.'}/{path}") for path in paths]
            selected = named_paths or _list_paths_in_script(agent, list(changes))
            others = format_path_list([relpath(f"/{p}", f"/{subdirectory}") for p in changes if p not in selected])
            if unchanged := format_path_list([path for path in selected if path not in changes]):
                raise UsageError(
                    f"Nothing was pushed: {unchanged} is not a file that changed in this run. These did: {others}"
                )
            if others and not selected:
                raise UsageError(
                    "Nothing was pushed: the user may also have saved files here. Name those that you changed, as in "
                    f"`quest stage push FILE...`. These have changed: {others}"
                )
            screen = ChangeScreen(exporter.git, base, git.cwd, [project.state_directory])
            rejected = screen.screen_changes({path: changes[path] for path in selected})
            entries = {path: changes[path].new for path in selected if path not in rejected}
            pusher = Pusher(git, exporter, run_id, base)
            tree = pusher.transplant_changes(start_tree, git_trees.edit_tree(exporter.git, start_tree, entries))
            if previous := pusher.previous_commit:
                earlier = git_trees.diff_trees(git, git("merge-base", previous, pusher.published_base), previous)
                tree = git_trees.edit_tree(
                    exporter.git, tree, {p: c.new for p, c in earlier.items() if p not in entries}
                )
            git.update_refs({f"refs/heads/{get_run_branch(run_id)}": pusher.push_tree(tree, message, tree)})
            omissions = f"\nThese have also changed, and were not named: {others}" if others else ""
            return pusher.describe_push(list_distinct(rejected.values())) + omissions


def _read_start_state(git: GitRunner, directory: Path) -> tuple[str, str]:
    """Return HEAD and the tree of the checkout's files, as they were when the run began."""
    try:
        entries = json.loads((directory / _USER_CHANGES_FILE).read_bytes())
    except FileNotFoundError, ValueError:
        raise QuestError(
            "Nothing was pushed: there is no record of what was uncommitted when the run began, so its changes "
            "cannot be separated from the user's. Start it in a repository with a commit and a remote, where git "
            "can read every file."
        ) from None
    commit_file = directory / _START_COMMIT_FILE  # format 1 has none
    base = commit_file.read_text() if commit_file.exists() else git("rev-parse", "HEAD")
    return base, git_trees.edit_tree(git, git.get_tree_id(base), entries)


def _list_paths_in_script(agent: Agent, paths: list[str]) -> list[str]:
    if agent.driver not in ("script", "python"):
        return []
    files = [Path(word) for word in agent.command if os.path.isabs(word) and os.path.isfile(word)]
    contents = (file.read_bytes() for file in files if file.stat().st_size < limits.MAX_TEXT_BYTES)
    script = "\n".join((*agent.command, *(os.fsdecode(content) for content in contents if b"\0" not in content)))
    return [path for path in paths if is_named_in(basename(path), script)]

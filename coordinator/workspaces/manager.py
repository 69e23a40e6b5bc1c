"""A run's worktrees and branches.

Work is read from a worktree's files, committed, and merged with the run's branch in that worktree's own repository.
The result is then imported into the user's, so the run's branch only moves between complete commits. Every method is
thread-safe, and can be repeated after a crash at any point.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from posixpath import relpath

from msgspec import structs

from bus.errors import QuestError
from bus.failures import WithheldPath
from bus.specs import Isolation
from bus.system import git_trees
from bus.system.files import delete_path
from bus.system.project import Project
from bus.text import replace_surrogates
from coordinator.core.merging import MergeConflict, ReturnPolicy, SeatMerge
from coordinator.workspaces import checkout, conflicts, ref_names, submodules, unmerged_work
from coordinator.workspaces.check_worktree import CheckWorktree
from coordinator.workspaces.command_runner import WorktreeCommandRunner
from coordinator.workspaces.private_repository import SourceRepository
from coordinator.workspaces.worktree import Worktree
from coordinator.workspaces.worktree_contents import WorktreeContents
from coordinator.workspaces.worktree_environment import EnvironmentUpdater

_MAX_THREADS = 16
_MAX_WITHHELD_PATHS = 50


@dataclass(frozen=True)
class BackupBranch:
    seat: str
    branch: str


class WorktreeManager:
    def __init__(
        self,
        project: Project,
        run_id: str,
        isolation: Isolation,
        env: Mapping[str, str],
        runner: WorktreeCommandRunner | None = None,
    ) -> None:
        self._project, self._run_id, self._isolation, self._env = project, run_id, isolation, env
        self._branch, self._paths = ref_names.get_run_branch(run_id), project.get_run_paths(run_id)
        self._runner = runner or WorktreeCommandRunner(project, run_id)
        self._environments = EnvironmentUpdater(project, isolation, env, self._runner)

    def prepare_worktrees(self, seats: Sequence[str]) -> list[BackupBranch]:
        """Check out the run's branch in each seat's worktree, after backing up any unmerged work there."""
        with self._lock_refs() as source, ThreadPoolExecutor(_MAX_THREADS) as pool:
            tip = self._resolve_tip(source)
            owners = (*seats, None) if self._isolation.per_seat else (None,)
            worktrees = [self._get_worktree(source, seat) for seat in owners]
            for future in as_completed([pool.submit(self._prepare_worktree, worktree, tip) for worktree in worktrees]):
                if error := future.exception():
                    self._runner.cancelled.set()  # so that one failed `setup` does not wait for the others
                    raise error
            self._move_branches(worktrees[0], {worktree.branch: tip for worktree in worktrees}, tip)
            return _take_unreported_backups(worktrees, seats)

    def update_dependencies(self, seat: str | None) -> str | None:
        """Update them for the files that `seat` has now. Returns why that failed."""
        with self._lock_refs() as source:
            worktree = self._open_worktree(
                source, seat if self._isolation.per_seat else None, self._resolve_tip(source)
            )
            return self._environments.update_environment(worktree, worktree.read_contents().files_tree)

    def open_check_worktree(self) -> tuple[CheckWorktree, str]:
        """Return the run's own worktree, with whatever was left there saved, and the tip of the run's branch."""
        with self._lock_refs() as source:
            worktree = self._open_worktree(source, None, tip := self._resolve_tip(source))
            self._update_worktree(worktree, tip := self._adopt_user_commits(worktree, tip))
        unlocked = self._get_worktree(SourceRepository(checkout.open_repository(self._project, self._env)), None)
        return CheckWorktree(unlocked, self._isolation, self._env, self._runner), tip

    def update_run_worktree(self) -> None:
        """Let the user see the merged work there. A sealed run otherwise updates it only to test it."""
        with self._lock_refs() as source:
            self._update_run_worktree(source)

    def list_edits(self, seats: Sequence[str]) -> list[SeatMerge]:
        """Merge nothing. The next level, or the end of the run, moves the edits to a backup branch."""
        with self._lock_refs() as source:
            tip, merges = self._resolve_tip(source), []
            for seat in seats:
                worktree = self._open_worktree(source, seat if self._isolation.per_seat else None, tip)
                paths = git_trees.diff_trees(worktree.git, tip, worktree.read_contents().files_tree)
                merges.append(SeatMerge(seat, forbidden_edits=self._to_project_paths(list(paths))))
            return merges

    def merge_seats(self, seats: Sequence[str], message: str, must_return: ReturnPolicy) -> list[SeatMerge]:
        """Commit each seat's files, and merge them into the run's branch."""
        with self._lock_refs() as source:
            if not self._isolation.per_seat:
                return [self._merge_seat(source, seat, message, must_return) for seat in seats[:1]]
            return [self._merge_seat(source, seat, f"{message} ({seat})", must_return) for seat in seats]

    def save_unmerged_work(self, seats: Sequence[str]) -> list[BackupBranch]:
        """Back up all unmerged work, stash entries included. Each worktree keeps its files."""
        with self._lock_refs() as source:
            tip, errors = self._resolve_tip(source), []
            worktrees = list(filter(self._is_used_by_heroes, self._list_existing_worktrees(source)))
            for worktree in worktrees:
                try:
                    worktree.update_state(saved_digest=self._back_up_work(worktree, tip).digest)
                    for commit in worktree.list_side_commits(tip):
                        worktree.back_up_commit(commit, tip)
                except QuestError as error:  # the other worktrees can still be saved
                    errors.append(str(error))
            self._update_run_worktree(source)
            if errors:
                raise QuestError("\n".join(errors))
            return _take_unreported_backups(worktrees, seats)

    def get_branch_tip(self) -> str:
        return checkout.open_repository(self._project, self._env).get_branch_tip(self._branch) or self._isolation.base

    @contextmanager
    def commit_for_push(self, message: str) -> Iterator[tuple[Worktree, str, Sequence[WithheldPath]]]:
        """Yield the run's worktree, the commit to push, and what that leaves out. The run's branch does not move."""
        with self._lock_refs() as source:
            tip = self._resolve_tip(source)
            if self._isolation.per_seat:
                yield self._get_worktree(source, None), tip, ()
                return
            worktree = self._open_worktree(source, None, tip)
            contents = worktree.read_contents()
            commit = worktree.create_commit(contents, message)
            worktree.back_up_abandoned_branch(tip)
            yield worktree, commit, contents.withheld
            worktree.check_out_commit(contents.files_tree, commit)  # so that the level's merge reuses it

    def describe_unmerged_work(self) -> list[str]:
        """Return a sentence for each piece of work that `remove_worktrees` would lose."""
        with self._lock_refs() as source:
            return self._describe_unmerged_work(source)

    def remove_worktrees(self) -> None:
        with self._lock_refs() as source:
            if reasons := self._describe_unmerged_work(source):
                raise QuestError("\n".join((f"Run {self._run_id} has unmerged work, so it stays.", *reasons)))
            for worktree in self._list_existing_worktrees(source):
                worktree.delete_worktree()
            delete_path(self._paths.worktrees)
            prefixes = ref_names.list_ref_prefixes(self._run_id)
            lines = source.git("for-each-ref", "--format=%(refname) %(worktreepath)", *prefixes).splitlines()
            # The user may have one checked out.
            source.git.update_refs({line.strip(): None for line in lines if line.partition(" ")[2] == ""})

    def repair_worktrees(self) -> None:
        """Relink the worktrees and the repository after either has moved."""
        with self._lock_refs() as source:
            for worktree in self._list_existing_worktrees(source):
                submodules.relink_submodules(worktree.git, source.git.cwd)

    def _lock_refs(self) -> AbstractContextManager[SourceRepository]:
        return checkout.lock_run_refs(self._project, self._run_id, self._env)

    def _get_worktree(self, source: SourceRepository, seat: str | None) -> Worktree:
        return Worktree(source, self._paths, seat)

    def _open_worktree(self, source: SourceRepository, seat: str | None, tip: str) -> Worktree:
        worktree = self._get_worktree(source, seat)
        worktree.create_or_repair(tip)
        return worktree

    def _list_existing_worktrees(self, source: SourceRepository) -> list[Worktree]:
        """This completes no pending checkout, so that one which always fails does not keep a run from being cleared."""
        seats = sorted(path.name.removeprefix("seat-") for path in self._paths.worktrees.glob(".records/seat-*"))
        worktrees = [worktree for seat in (None, *seats) if (worktree := self._get_worktree(source, seat)).exists]
        for worktree in worktrees:
            worktree.link_repository()
        return worktrees

    def _resolve_tip(self, source: SourceRepository) -> str:
        return source.git.get_branch_tip(self._branch) or self._isolation.base

    def _is_used_by_heroes(self, worktree: Worktree) -> bool:
        """In a sealed run, only `verify` uses the run's own worktree."""
        return worktree.seat is not None or not self._isolation.per_seat

    def _prepare_worktree(self, worktree: Worktree, tip: str) -> None:
        if worktree.state.is_set_up and not self._is_used_by_heroes(worktree):
            return  # the baseline may be running there
        is_new = not worktree.exists
        worktree.create_or_repair(tip)
        if not is_new or worktree.state.base_commit != tip:
            self._update_worktree(worktree, tip)
        self._mirror_run_branch(worktree, tip)
        failure = self._environments.update_environment(worktree, tip)
        # After a change to a manifest, the heroes must get their turn to correct it. Tests still refuse to run.
        if failure and not worktree.state.is_set_up:
            raise QuestError(failure)

    def _update_run_worktree(self, source: SourceRepository) -> None:
        worktree, tip = self._get_worktree(source, None), self._resolve_tip(source)
        if (
            self._isolation.per_seat
            and worktree.exists
            and worktree.state.is_set_up
            and worktree.state.base_commit != tip
        ):
            worktree.create_or_repair(tip)
            self._update_worktree(worktree, tip)

    def _mirror_run_branch(self, worktree: Worktree, tip: str) -> None:
        if worktree.seat:
            worktree.git.update_refs({f"refs/heads/{self._branch}": tip})

    def _update_worktree(self, worktree: Worktree, tip: str) -> None:
        back_up = self._back_up_work if self._is_used_by_heroes(worktree) else self._back_up_verify_residue
        contents = back_up(worktree, tip)
        withheld = contents.withheld if self._is_used_by_heroes(worktree) else ()
        worktree.check_out_commit(contents.files_tree, tip, withheld=withheld)

    def _back_up_work(self, worktree: Worktree, tip: str) -> WorktreeContents:
        with _translate_save_errors(worktree):
            contents = worktree.read_contents()
            if not unmerged_work.is_saved(worktree.git, contents, tip):
                worktree.back_up_contents(contents, tip)
            worktree.back_up_abandoned_branch(tip)
            return contents

    def _back_up_verify_residue(self, worktree: Worktree, tip: str) -> WorktreeContents:
        """The output of `verify` is not work, but a user's edit would look the same, so it gets a hidden ref."""
        git, contents = worktree.git, worktree.read_contents()
        if not unmerged_work.is_saved(git, contents, tip):
            commit = git.commit_tree(
                contents.tree_without_notes, contents.parents, "Keep what was left where verify runs"
            )
            ref = f"{ref_names.get_verify_residue_ref_prefix(self._run_id)}/{contents.digest}"
            worktree.source.import_commits(git, {ref: commit}, [tip])
        return contents

    def _adopt_user_commits(self, worktree: Worktree, tip: str) -> str:
        """Return the branch's tip, after adding what the user committed in the run's worktree while it was parked."""
        head = worktree.git.resolve_revision("HEAD") or tip
        if head == tip or worktree.state.base_commit != tip or not worktree.git.has_ancestor(head, tip):
            return tip
        self._move_branches(worktree, {self._branch: head}, tip)
        return head

    def _merge_seat(self, source: SourceRepository, seat: str, message: str, must_return: ReturnPolicy) -> SeatMerge:
        tip = self._resolve_tip(source)
        worktree = self._open_worktree(source, seat if self._isolation.per_seat else None, tip)
        git, old_conflict = worktree.git, worktree.state.conflict
        with _translate_save_errors(worktree):
            contents = worktree.read_contents()
            if paths := worktree.find_conflicted_paths(contents) if worktree.seat or old_conflict else []:
                is_repeated = old_conflict is not None or worktree.state.has_rejected_markers
                worktree.update_state(has_rejected_markers=True)
                return SeatMerge(seat, conflict=MergeConflict(self._to_project_paths(paths), is_repeated))
            withheld = self._describe_withheld((*contents.withheld, *worktree.list_ignored_sources()))
            if must_return(seat, withheld):
                return SeatMerge(seat, withheld, is_returned=True)
            ours = worktree.create_commit(contents, message)
            worktree.back_up_abandoned_branch(tip)
            worktree.check_out_commit(contents.files_tree, ours)
        branches = {worktree.branch: ours} if worktree.seat else {}
        merge = conflicts.merge_with_labels(git, self._run_id, ours, tip)
        if not merge.conflicted_paths:
            commit = git.commit_tree(merge.tree, (tip, ours), f"Merge the work of {seat}\n\n{message}")
            self._move_branches(worktree, branches | {self._branch: commit}, tip)
            return SeatMerge(seat, withheld)
        conflict = conflicts.build_conflict_state(git, merge, ours, tip)
        self._move_branches(worktree, branches, tip)
        self._mirror_run_branch(worktree, tip)
        worktree.check_out_commit(contents.tree_without_notes, ours, conflict, contents.withheld)
        self._environments.update_environment(worktree, conflict.tree)  # a manifest with markers fails, as it should
        was_aborted = old_conflict is not None and not git.has_ancestor(ours, old_conflict.theirs)
        return SeatMerge(seat, conflict=MergeConflict(self._to_project_paths(merge.conflicted_paths), was_aborted))

    def _move_branches(self, origin: Worktree, commits: Mapping[str, str], tip: str) -> None:
        """Set branches of the user's repository to `commits`, which `origin` has."""
        source, refs = origin.source, {f"refs/heads/{branch}": commit for branch, commit in commits.items()}
        refs |= {ref_names.get_pin_ref(self._run_id): commits[self._branch]} if self._branch in commits else {}
        lines = source.git("for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", *refs) if refs else ""
        for ref, commit, path in (line.split(" ", 2) for line in lines.splitlines()):
            if refs.get(ref) == commit:
                del refs[ref]
            elif path:  # moving it would leave that checkout's files behind
                raise QuestError(
                    f"{ref.removeprefix('refs/heads/')} is checked out in {path}. Switch branch there, and resume."
                )
        source.import_commits(origin.git, refs, [tip])

    def _describe_unmerged_work(self, source: SourceRepository) -> list[str]:
        worktrees = filter(self._is_used_by_heroes, self._list_existing_worktrees(source))
        return list(
            unmerged_work.describe_unmerged_work(source.git, self._run_id, worktrees, self._resolve_tip(source))
        )

    def _describe_withheld(self, withheld: Sequence[WithheldPath]) -> tuple[WithheldPath, ...]:
        """Work comes first, so that the limit never hides that some was left out."""
        items = sorted(withheld, key=lambda item: not item.is_work)[:_MAX_WITHHELD_PATHS]
        return tuple(structs.replace(item, path=self._to_project_paths([item.path])[0]) for item in items)

    def _to_project_paths(self, repository_paths: Sequence[str]) -> tuple[str, ...]:
        root = f"/{self._isolation.subdirectory}"
        paths = {relpath(f"/{path}", root) + "/" * path.endswith("/") for path in repository_paths}
        return tuple(sorted(map(replace_surrogates, paths)))


def _take_unreported_backups(worktrees: Sequence[Worktree], seats: Sequence[str]) -> list[BackupBranch]:
    backups = []
    for worktree in worktrees:
        if branches := worktree.state.unreported_backups:
            backups += [BackupBranch(worktree.seat or next(iter(seats), "run"), branch) for branch in branches]
            worktree.update_state(unreported_backups=())
    return backups


@contextmanager
def _translate_save_errors(worktree: Worktree) -> Iterator[None]:
    try:
        yield
    except (QuestError, OSError) as error:
        raise QuestError(f"Could not save the work in {worktree.path}. It is still there. {error}") from error

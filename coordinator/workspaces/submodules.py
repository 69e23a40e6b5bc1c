"""A worktree's submodules. Those that the user's checkout has initialized are created from its copies, offline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bus.system import git_trees
from bus.system.files import delete_path
from bus.system.git import GitRunner
from coordinator.workspaces.private_repository import SourceRepository, list_private_commits, write_gitfile


@dataclass(frozen=True)
class Submodule:
    parent_git: GitRunner  # with GIT_DIR and GIT_WORK_TREE set
    path: str
    name: str | None  # None if .gitmodules does not list it

    @property
    def directory(self) -> Path:
        return self.parent_git.cwd / self.path

    @property
    def git_directory(self) -> Path:
        return Path(self.parent_git.env["GIT_DIR"], "modules", self.name or self.path)

    @property
    def git(self) -> GitRunner:
        """It ignores the `.git` in the directory, since a hero may have written that repository's settings."""
        git = self.parent_git.extend_environment(GIT_DIR=self.git_directory, GIT_WORK_TREE=self.directory)
        return replace(git, cwd=self.directory)

    def has_local_work(self, recorded_commit: str) -> bool:
        """Whether it has edits, or commits that no remote has. `recorded_commit` is the one last checked out."""
        if not self.directory.is_dir() or not any(self.directory.iterdir()):  # this raises if it is unreadable
            return False
        if not (self.git_directory.is_dir() and (self.directory / ".git").is_file()):
            return True
        git = self.git
        if git("status", "--porcelain", "--ignore-submodules=dirty"):
            return True
        nested = (module.has_local_work(commit) for module, commit in iter_submodules(git))
        return bool(list_private_commits(git, self.git_directory, [recorded_commit])) or any(nested)


def iter_submodules(git: GitRunner, tree: str = "") -> Iterator[tuple[Submodule, str]]:
    """Yield each submodule that .gitmodules lists, with its commit in `tree`, or by default in the index."""
    if not (git.cwd / ".gitmodules").is_file():
        return
    output = git(
        "config", "-z", "-f", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$", allowed_exit_codes=range(129)
    )
    for key, _, path in (entry.partition("\n") for entry in output.split("\0")[:-1]):
        name = key.removeprefix("submodule.").removesuffix(".path")
        if not {"..", ""}.isdisjoint((*name.split("/"), *path.split("/"))) or (git.cwd / path).is_symlink():
            continue
        listing = git("ls-tree", tree, "--", path) if tree else git("ls-files", "--stage", "--", path)
        if listing.startswith(git_trees.SUBMODULE_MODE):
            yield Submodule(git, path, name), listing.split()[2 if tree else 1]


def update_submodules(git: GitRunner, checkout: Path, old_submodules: list[tuple[Submodule, str]]) -> None:
    """Check out the commits that the index records. A submodule with local work is left as it is."""
    old_commits = {module.path: commit for module, commit in old_submodules}
    submodules = list(iter_submodules(git))
    for module, commit in old_submodules:
        is_removed = all(module.path != current.path for current, _ in submodules)
        if is_removed and not git("ls-files", "--", module.path) and not module.has_local_work(commit):
            delete_path(module.directory)
    for module, commit in submodules:
        original, is_new = checkout / module.path, not (module.directory / ".git").exists()
        if not module.directory.is_dir() or module.has_local_work(old_commits.get(module.path, commit)):
            continue  # the first: it is outside a sparse checkout
        if (original / ".git").exists():
            source = SourceRepository(GitRunner.from_directory(original, git.env))
            if not module.git_directory.exists():
                module.git_directory.parent.mkdir(parents=True, exist_ok=True)
                source.create_private_repository(module.git_directory, source.git("rev-parse", "HEAD"))
        elif is_new:
            if not original.exists():  # a hero has added it; otherwise the user has left it uninitialized
                git("submodule", "update", "--init", "--recursive", "--", module.path)
            continue
        _check_out_submodule(module, commit, original, is_new=is_new)


def relink_submodules(git: GitRunner, checkout: Path) -> None:
    for module, _ in iter_submodules(git):
        if (checkout / module.path / ".git").exists() and (module.git_directory / "objects/info/alternates").exists():
            source = SourceRepository(GitRunner.from_directory(checkout / module.path, git.env))
            source.link_private_repository(module.git_directory)
            relink_submodules(module.git, checkout / module.path)


def _check_out_submodule(module: Submodule, commit: str, original: Path, *, is_new: bool) -> None:
    git = module.git
    old_submodules = list(iter_submodules(git))
    if is_new or git.resolve_revision("HEAD") != commit:
        if not git.resolve_revision(f"{commit}^{{commit}}"):
            git.run("fetch", "--quiet", "--all", "--tags")
        git("checkout", "--quiet", "--force", "--detach", commit)
        write_gitfile(module.directory, module.git_directory)
    update_submodules(git, original, old_submodules)

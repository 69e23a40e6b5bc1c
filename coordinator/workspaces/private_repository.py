"""Private repositories, which borrow the objects and the settings of one of the user's.

A worktree has its own repository, and is not one of git's linked worktrees, since those share their stash, refs and
settings with the checkout. So no git command of a hero changes the user's repository, and the user's `git gc` cannot
delete a hero's objects. Commits reach the user's repository only through `SourceRepository.import_commits`.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from bus.system.files import delete_path, write_atomically
from bus.system.git import GitRunner, quote_config_value

CACHE_NAMES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"))  # never work
_INHERITED_CONFIG_NAME = "inherited-config"
_INHERITED_REFS_NAME = "inherited-refs"
_OWN_REF_PREFIXES = tuple(f"refs/heads/quest-{kind}/" for kind in ("run", "seat", "kept"))


class SourceRepository:
    """`git` runs at the root of the user's checkout, or of a submodule in it."""

    def __init__(self, git: GitRunner) -> None:
        self.git = git
        options = ("--path-format=absolute", "--git-common-dir", "--git-dir", "--show-object-format")
        common_directory, git_directory, self._object_format = git("rev-parse", *options).split("\n")
        self.common_directory, self._git_directory = Path(common_directory), Path(git_directory)

    def create_private_repository(self, git_directory: Path, head: str, template: Path | None = None) -> None:
        """`head` is the content of its HEAD file. The files of `template` are added, and may replace that."""
        delete_path(staging := git_directory.with_name(f".new-{git_directory.name}"))
        for name in ("objects/info", "objects/pack", "refs/heads", "info", "hooks"):
            (staging / name).mkdir(parents=True)
        # Copies, so that a tool which installs hooks or locks git-crypt changes only this repository.
        common, own = self.common_directory, self._git_directory
        hooks = [f"hooks/{path.name}" for path in common.glob("hooks/*") if path.suffix != ".sample"]
        originals = [(common, name) for name in (*hooks, "info/exclude", "info/attributes", "shallow", "git-crypt")]
        for directory, name in (*originals, (own, "info/sparse-checkout"), (own, "git-crypt")):
            if (directory / name).exists() and not (staging / name).exists():
                (directory / name).copy(staging / name, preserve_metadata=True)
        with (staging / "info/exclude").open("a") as exclude_file:
            exclude_file.writelines(f"\n{name}" for name in sorted(CACHE_NAMES))
        extensions = "" if self._object_format == "sha1" else f"[extensions]\nobjectFormat = {self._object_format}\n"
        core = f"[core]\nrepositoryFormatVersion = {int(bool(extensions))}\nbare = false\n"
        (staging / "config").write_text(f"[include]\npath = {_INHERITED_CONFIG_NAME}\n{core}{extensions}")
        (staging / "HEAD").write_text(f"{head}\n")
        for name in ("packed-refs", _INHERITED_REFS_NAME):
            (staging / name).write_bytes(os.fsencode("".join(f"{commit} {ref}\n" for commit, ref, _ in self._refs)))
        for _, ref, target in (entry for entry in self._refs if entry[2]):  # such as origin/HEAD
            (staging / ref).parent.mkdir(parents=True, exist_ok=True)
            (staging / ref).write_bytes(os.fsencode(f"ref: {target}\n"))
        if template:
            ignored = shutil.ignore_patterns("commondir", "gitdir", "config.worktree", "*.lock")
            shutil.copytree(template, staging, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        self.link_private_repository(staging)
        staging.rename(git_directory)

    def link_private_repository(self, git_directory: Path) -> None:
        """Point it at this repository's current path."""
        alternates, objects = git_directory / "objects/info/alternates", bytes(self.common_directory) + b"/objects\n"
        if not alternates.exists() or not alternates.read_bytes().startswith(objects):
            (git_directory / _INHERITED_CONFIG_NAME).write_bytes(os.fsencode(self._inherited_config))
            alternates.write_bytes(objects)

    def import_commits(self, git: GitRunner, commits_by_ref: Mapping[str, str], known_commits: Iterable[str]) -> None:
        """Copy commits from the repository of `git`, except the history of `known_commits`, and set all the refs.

        As in `git fetch`, the pack is marked as kept until the refs exist, so a concurrent `git gc` cannot prune it.
        It is copied, because `git gc --prune=now` would delete the temporary file of `git index-pack`.
        """
        known_commits = set(known_commits)
        with ExitStack() as cleanup:
            if commits := set(commits_by_ref.values()) - known_commits:
                objects = git.env.get("GIT_OBJECT_DIRECTORY") or f"{git.env['GIT_DIR']}/objects"
                directory = Path(cleanup.enter_context(TemporaryDirectory(dir=objects)))
                revisions = "".join(f"{line}\n" for line in (*commits, *(f"^{commit}" for commit in known_commits)))
                for pack_id in git(
                    "pack-objects", "--revs", "--quiet", f"{directory}/pack", stdin=revisions.encode()
                ).split():
                    keep_file = self.common_directory / f"objects/pack/pack-{pack_id}.keep"
                    keep_file.parent.mkdir(exist_ok=True)
                    keep_file.touch()
                    cleanup.callback(keep_file.unlink, missing_ok=True)
                    for file in map(
                        keep_file.with_suffix, (".pack", ".idx")
                    ):  # git ignores a pack until it has an index
                        write_atomically(file, (directory / file.name).read_bytes())
            self.git.update_refs(commits_by_ref)

    @cached_property
    def _refs(self) -> list[list[str]]:
        """The object, the name and the symbolic target of each."""
        prefixes = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
        lines = self.git("for-each-ref", "--format=%(objectname) %(refname) %(symref)", *prefixes).splitlines()
        return [fields for line in lines if not (fields := line.split(" "))[1].startswith(_OWN_REF_PREFIXES)]

    @cached_property
    def _inherited_config(self) -> str:
        """Include each file that applies only here, such as one that `includeIf` selects by the checkout's path."""
        outside_files = _list_config_files(replace(self.git, cwd=Path("/")))
        files = [file for file in _list_config_files(self.git) if file not in outside_files]
        lfs_storage = self.common_directory / (self.git.get_config("lfs.storage") or "lfs")
        includes = "".join(f"path = {quote_config_value(str(file))}\n" for file in files)
        entries = self.git("config", "-z", "--get-regexp", r"^remote\..*url$", r"^\.", allowed_exit_codes=(0, 1))
        relative_urls = (entry.partition("\n")[2] for entry in entries.split("\0")[:-1])
        urls = "".join(
            f"[url {quote_config_value(f'{self.git.cwd}/{url}')}]\ninsteadOf = {quote_config_value(url)}\n"
            for url in relative_urls
        )
        return f"[include]\n{includes}[lfs]\nstorage = {quote_config_value(str(lfs_storage))}\n{urls}"


def list_private_commits(git: GitRunner, git_directory: Path, saved_commits: Iterable[str]) -> list[str]:
    """Return HEAD, and the tips of branches and stash entries, that exist only in this private repository."""
    tips = git("rev-list", "--no-walk", "--ignore-missing", "HEAD", "--branches").split()
    if (stash_log := git_directory / "logs/refs/stash").exists():
        tips += (line.split()[1].decode() for line in stash_log.read_bytes().splitlines())
    inherited = git_directory / _INHERITED_REFS_NAME
    known = [line.split()[0].decode() for line in inherited.read_bytes().splitlines()] if inherited.exists() else []
    revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in (*known, *saved_commits))))
    options = ("--ignore-missing", "--stdin", "--not", "--remotes")
    unsaved_commits = set(git("rev-list", *options, stdin=revisions.encode()).split())
    return [tip for tip in dict.fromkeys(tips) if tip in unsaved_commits]


def write_gitfile(worktree: Path, git_directory: Path) -> None:
    """A `.git` directory that a hero created is kept."""
    gitfile, content = worktree / ".git", os.fsencode(f"gitdir: {os.path.relpath(git_directory, worktree)}\n")
    if gitfile.is_symlink():
        gitfile.unlink()
    if not gitfile.exists() or (gitfile.is_file() and gitfile.read_bytes() != content):
        gitfile.write_bytes(content)


def _list_config_files(git: GitRunner) -> list[Path]:
    origins = git.read_fields("config", "--list", "--show-origin", "--name-only", "-z")[::2]
    return list(
        dict.fromkeys(git.cwd / origin.removeprefix("file:") for origin in origins if origin.startswith("file:"))
    )

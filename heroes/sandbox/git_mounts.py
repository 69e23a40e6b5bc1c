"""Mounts that let git read the workspace's history, without the credentials in the repository's config."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile

from bus.system.git import GitError, GitRunner, quote_config_value
from heroes.sandbox.mounts import MountTable, check_exists
from heroes.sandbox.secrets import strip_url_credentials

_SAFE_CONFIG_KEY = re.compile(
    r"core\.(?!askpass|sshcommand|gitproxy|fsmonitor).*|extensions\..*|user\.(name|email)"
    r"|(branch|remote|submodule)\..*\.(active|fetch|merge|partialclonefilter|promisor|remote|url)"
)


def mount_git_repository(mounts: MountTable, workspace: Path, scratch_directory: Path, env: Mapping[str, str]) -> None:
    root = next(filter(_is_repository_root, (workspace, *workspace.parents)), None)
    if not root or mounts.is_masked_mount_point(root):  # a repository of dotfiles is as private as they are
        return
    mounts.expose_path(root)
    git_directory = _read_git_pointer(root / ".git", "gitdir: ") or (root / ".git").resolve()
    common_directory = _read_git_pointer(git_directory / "commondir") or git_directory
    directories = {git_directory, common_directory, *_iter_alternate_repositories(common_directory)}
    configs = {directory / name for directory in directories for name in ("config", "config.worktree")}
    for directory in sorted(directories):
        mounts.expose_path(directory)
        configs.update(directory.glob("worktrees/*/config.worktree"), _iter_submodule_configs(directory))
    for config in configs:
        if mounts.is_visible(config) and check_exists(config) and config.is_file():
            with NamedTemporaryFile(prefix="git-config-", dir=scratch_directory, delete=False) as copy:
                copy.write(os.fsencode(_filter_config(config, env)))
            mounts.add_mount("read", config, Path(copy.name))


def find_submodule_git_paths(workspace: Path) -> list[Path]:
    """Return the `.git` of each submodule that is checked out."""
    gitmodules = workspace / ".gitmodules"
    text = os.fsdecode(gitmodules.read_bytes()) if check_exists(gitmodules) and gitmodules.is_file() else ""
    names = re.findall(r'^\s*path\s*=\s*"?(.*?)"?\s*$', text, re.MULTILINE)
    git_paths = ((workspace / name / ".git").resolve() for name in names)
    return [path for path in git_paths if path.is_relative_to(workspace) and check_exists(path)]


def _is_repository_root(directory: Path) -> bool:
    """An empty `.git` directory is only a mount point that an earlier sandbox left."""
    return (directory / ".git").is_file() or (directory / ".git" / "HEAD").exists()


def _read_git_pointer(pointer: Path, prefix: str = "") -> Path | None:
    """Return the directory that the file `pointer` names, if that is a git directory."""
    if not pointer.is_file():
        return None
    target = pointer.parent / os.fsdecode(pointer.read_bytes()).removeprefix(prefix).rstrip("\r\n")
    return target.resolve() if (target / "HEAD").exists() else None


def _iter_alternate_repositories(git_directory: Path) -> Iterator[Path]:
    """Yield the repositories whose objects this one borrows, as a worktree's does from the user's."""
    alternates = git_directory / "objects/info/alternates"
    for line in alternates.read_bytes().splitlines() if alternates.is_file() else ():
        if ((repository := (git_directory / "objects" / os.fsdecode(line)).resolve().parent) / "HEAD").exists():
            yield repository


def _iter_submodule_configs(git_directory: Path) -> Iterator[Path]:
    for directory, subdirectories, file_names in os.walk(git_directory / "modules"):
        if "config" in file_names:
            yield Path(directory, "config")
            subdirectories[:] = [name for name in subdirectories if name == "modules"]


def _filter_config(config: Path, env: Mapping[str, str]) -> str:
    git = GitRunner(Path("/"), {"PATH": env.get("PATH", os.defpath)})
    try:
        fields = git.read_fields("config", "--null", "--list", "--includes", "--show-origin", "--file", str(config))
    except GitError:  # git is missing or cannot parse `config`, so nothing in the sandbox can use it
        return ""
    sections = []
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = strip_url_credentials(entry).partition("\n")
        is_inherited_format = origin != f"file:{config}" and key.startswith(("extensions.", "core.worktree"))
        if _SAFE_CONFIG_KEY.fullmatch(key) and not is_inherited_format:  # git reads those only from the file itself
            section, *subsection, name = key.split(".")
            header = f"{section} {quote_config_value('.'.join(subsection))}" if subsection else section
            sections.append(f"[{header}]\n{name} = {quote_config_value(value) if has_value else 'true'}\n")
    return "".join(sections)

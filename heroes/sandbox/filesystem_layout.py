"""The mounts that a set of capabilities gives a process."""

import os
import pwd
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from bus.errors import QuestError
from heroes.sandbox import bubblewrap, secrets
from heroes.sandbox.confinement import PROTECTED_NAMES, TEMPORARY_DIRECTORY, Confinement
from heroes.sandbox.git_mounts import find_submodule_git_paths, mount_git_repository
from heroes.sandbox.mounts import MountTable, check_exists
from heroes.sandbox.referenced_files import find_referenced_files, is_program

# No list could name every dotfile that has credentials. So all those in the home directory are hidden, except these.
_TOOLCHAIN_PATHS = (
    *(".asdf", ".bun", ".cabal/bin", ".cargo/bin", ".conda/envs", ".deno", ".dotnet", ".elan", ".ghcup", ".jdks"),
    *(".julia", ".juliaup", ".linuxbrew", ".local/bin", ".local/lib", ".local/pipx", ".nix-profile", ".npm-global"),
    *(".nvm", ".opam", ".pyenv", ".rbenv", ".rustup", ".rvm", ".sdkman", ".swiftly", ".tool-versions"),
    *(".virtualenvs", ".volta", ".local/share/uv/python", ".local/share/uv/tools"),
    *(f".local/share/{name}" for name in ("fnm", "gem", "mise", "pipx", "pnpm", "virtualenvs")),
)
_CACHE_DIRECTORIES = (  # tests need their content, and tools refuse to start unless they are writable
    *(".cargo/git", ".cargo/registry", ".gradle/caches", ".gradle/wrapper", ".m2/repository", ".m2/wrapper"),
    *(".npm/_cacache", ".nuget/packages"),
    *(
        f".cache/{name}"
        for name in ("Cypress", "go-build", "ms-playwright", "node", "pre-commit", "pypoetry", "uv", "yarn")
    ),
)
_TEMPORARY_DIRECTORIES = (Path("/tmp"), Path("/var/tmp"))
_RESOLVER_FILES = (Path("/etc/resolv.conf"), Path("/etc/hosts"))  # often symlinks into /run
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
# The verbs and Python heroes run on this interpreter and these packages.
_PYTHON_PATHS = (Path(sys.base_prefix), Path(sys.prefix), Path(sys.executable), Path(__file__).parents[2])


def build_mount_table(confinement: Confinement, env: Mapping[str, str], argv: Sequence[str]) -> MountTable:
    try:
        return _LayoutBuilder(confinement, env).build_table(argv)
    except OSError as error:
        raise QuestError(f"Could not prepare the sandbox: {error}") from error


def find_installation_paths(program: str, env: Mapping[str, str]) -> list[Path]:
    """Return the outermost node_modules that contains `program`, if any, and then its executable."""
    if not (executable := shutil.which(program, path=env.get("PATH"))) or not os.path.isabs(executable):
        return []
    package_directories = [parent for parent in Path(executable).resolve().parents if parent.name == "node_modules"]
    return [*package_directories[-1:], Path(executable)]


class _LayoutBuilder:
    def __init__(self, confinement: Confinement, env: Mapping[str, str]) -> None:
        self._confinement, self._env, self._mounts = confinement, env, MountTable()
        self._workspace, self._homes = confinement.workspace.resolve(), _list_home_directories(env)
        self._hidden = [path.resolve() for path in confinement.hidden_paths if check_exists(path) and path.is_dir()]
        self._home_secrets = [home / name for home in self._homes for name in secrets.HOME_SECRET_PATHS]

    def build_table(self, argv: Sequence[str]) -> MountTable:
        confinement, env, mounts = self._confinement, self._env, self._mounts
        if self._workspace in (*self._homes, Path("/")):
            raise QuestError(f"A sandbox cannot have {self._workspace} as its workspace. Use a project directory.")
        mounts.add_mount("hide", Path("/run"))
        for directory in filter(Path.is_dir, _TEMPORARY_DIRECTORIES):
            mounts.add_mount("tmpfs", directory)
        for home in self._homes:
            mounts.add_mount("tmpfs" if confinement.has_capability("run-tests") else "hide", home)
        for directory in self._hidden:
            mounts.add_mount("hide", directory)

        self._mount_workspace()
        for path in confinement.readable_paths:
            mounts.add_mount("read", path)
        for path in confinement.writable_paths:
            mounts.add_mount("write", path)
        (confinement.scratch_directory / "tmp").mkdir(exist_ok=True)
        mounts.add_mount("write", TEMPORARY_DIRECTORY, confinement.scratch_directory / "tmp")

        for home in self._homes:
            self._mount_home(home)
        environment_paths = filter(self._may_expose, sorted(_iter_environment_paths(env)))
        for path in (*environment_paths, *_RESOLVER_FILES, *_PYTHON_PATHS, *find_installation_paths(argv[0], env)):
            mounts.expose_path(path)
        mount_git_repository(mounts, self._workspace, confinement.scratch_directory, env)

        for path in (*self._home_secrets, *secrets.list_secret_paths(env), *_list_unix_sockets()):
            mounts.mask_path(path)
        self._expose_referenced_files(argv)
        for path in confinement.hidden_env_files:
            mounts.mask_path(path)
        return mounts

    def _mount_workspace(self) -> None:
        confinement, workspace = self._confinement, self._workspace
        protected_paths = [*(workspace / name for name in PROTECTED_NAMES), *find_submodule_git_paths(workspace)]
        if confinement.has_capability("write-workspace"):
            self._mounts.add_mount("write", confinement.workspace)
            for path in protected_paths:
                if path.is_symlink():
                    raise QuestError(f"{path} is a symlink, which a sandbox cannot protect. Move its target there.")
                if not check_exists(path):  # a mount point must exist
                    path.mkdir(exist_ok=True)
        elif not confinement.has_capability("run-tests"):
            self._mounts.add_mount("read", confinement.workspace)
        elif self._can_overlay([workspace]):
            self._mounts.add_mount("overlay", confinement.workspace)
        else:
            self._mounts.add_mount("write", confinement.workspace, self._copy_workspace(protected_paths))
        for path in protected_paths:
            if not path.is_symlink() and check_exists(path):
                self._mounts.add_mount("read", path)

    def _copy_workspace(self, protected_paths: list[Path]) -> Path:
        excluded_paths = (*protected_paths, *self._hidden, self._confinement.scratch_directory)

        def list_ignored_names(directory: str, names: list[str]) -> list[str]:
            paths = (Path(directory, name) for name in names)
            return [path.name for path in paths if path in excluded_paths or path.is_socket() or path.is_fifo()]

        copy = Path(mkdtemp(prefix="workspace-", dir=self._confinement.scratch_directory))
        return shutil.copytree(self._workspace, copy, symlinks=True, ignore=list_ignored_names, dirs_exist_ok=True)

    def _mount_home(self, home: Path) -> None:
        for path in home.glob("[!.]*"):
            if path.is_symlink():
                self._mounts.preserve_symlinks(path)  # not exposed, since its target may be hidden
            else:
                self._mounts.expose_path(path)
        for name in _TOOLCHAIN_PATHS:
            self._mounts.expose_path(home / name)
        caches = [home / name for name in _CACHE_DIRECTORIES if (home / name).is_dir()]
        if caches and self._confinement.has_capability("run-tests") and self._can_overlay(caches):
            for cache in caches:
                self._mounts.add_mount("overlay", cache)

    def _can_overlay(self, directories: list[Path]) -> bool:
        """An overlay needs bubblewrap 0.11, Linux 5.11, and a directory with no mount inside it."""
        probe = MountTable()
        for directory in directories:
            probe.add_mount("overlay", directory)
        return not bubblewrap.get_startup_error([*bubblewrap.build_base_command(self._env), *probe.to_arguments()])

    def _expose_referenced_files(self, argv: Sequence[str]) -> None:
        """Expose the temporary files and the programs that `argv` names. Other files may be credentials."""
        config_homes = [Path(path)] if (path := self._env.get("XDG_CONFIG_HOME")) else []
        denied_paths = [home / name for home in self._homes for name in secrets.HOME_CREDENTIAL_DIRECTORIES]
        denied_paths += [*self._home_secrets, *set(secrets.list_secret_paths(self._env)).difference(config_homes)]
        for file in find_referenced_files(argv, self._env):
            # A dotfile directly in the home directory, such as .secrets.sh, is where users export their keys.
            if not self._may_expose(file) or _is_within(file, denied_paths) or file.resolve().parent in self._homes:
                continue
            is_temporary = _is_within(file, _TEMPORARY_DIRECTORIES) and not _is_within(file, self._homes + config_homes)
            if is_temporary or is_program(file.resolve()):
                self._mounts.expose_path(file)

    def _may_expose(self, path: Path) -> bool:
        # An earlier stage could have made a path in the workspace a symlink to a hidden one.
        return self._workspace not in map(Path.resolve, path.parents) and not _is_within(path, self._hidden)


def _is_within(path: Path, directories: Sequence[Path]) -> bool:
    return any(map(path.resolve().is_relative_to, map(Path.resolve, directories)))


def _list_home_directories(env: Mapping[str, str]) -> list[Path]:
    homes = {Path(env.get("HOME", "/")).resolve()}
    with suppress(KeyError):  # a container's user may have no passwd entry
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir).resolve())
    return [home for home in homes if home.name and home.is_dir()]


def _iter_environment_paths(env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the certificates that `env` names, and each directory on PATH or the virtual environment around it."""
    yield from (Path(env[name]).absolute() for name in _CERTIFICATE_VARIABLES if env.get(name))
    for directory in filter(Path.is_absolute, map(Path, os.get_exec_path(env))):
        is_environment = any((directory.parent / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
        yield directory.parent if is_environment else directory


def _list_unix_sockets() -> set[Path]:
    """A process can connect to a socket even on a read-only mount and without a network."""
    rows = (row.split(maxsplit=7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    return {Path(row[7]) for row in rows if len(row) == 8 and row[7].startswith("/") and Path(row[7]).is_socket()}

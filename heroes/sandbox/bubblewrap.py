"""Finding bubblewrap, and probing what it supports on this machine."""

import shutil
import sys
from collections.abc import Mapping, Sequence

from bus.errors import QuestError
from bus.system.processes import describe_exit, run_command
from bus.text import decode_text

ROOT_MOUNT_ARGUMENTS = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
# Its own user namespace denies the nested sandbox access to the memory of the outer sandbox's processes.
NESTED_SANDBOX_ARGUMENTS = ("--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/")
USER_NAMESPACE_HINT = (
    "It needs unprivileged user namespaces. On Ubuntu 24.04 or later, give bwrap an AppArmor profile that "
    "allows `userns`; elsewhere, check the sysctl user.max_user_namespaces. A container must allow them too."
)

_ERROR_PREFIX = "Declared capabilities are enforced by bubblewrap"
_PROBE_TIMEOUT_SECONDS = 30


def build_base_command(env: Mapping[str, str]) -> list[str]:
    if sys.platform != "linux":
        raise QuestError(f"{_ERROR_PREFIX}, which needs Linux. Run this on Linux, or declare no capabilities.")
    if not (executable := shutil.which("bwrap", path=env.get("PATH"))):
        raise QuestError(
            f"{_ERROR_PREFIX}, and `bwrap` is not on PATH. Install it: `apt install bubblewrap`, "
            "`dnf install bubblewrap` or `pacman -S bubblewrap`."
        )
    # The PID namespace ends with its first process, and so with bubblewrap's parent.
    namespaces = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
    return [executable, *namespaces, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]


def require_sandbox(env: Mapping[str, str]) -> None:
    if error := get_startup_error([*build_base_command(env), "--unshare-net", *ROOT_MOUNT_ARGUMENTS]):
        raise QuestError(f"{_ERROR_PREFIX}, which cannot start a sandbox here ({error}). {USER_NAMESPACE_HINT}")


def get_startup_error(command: Sequence[str]) -> str | None:
    """Run a no-op under the bubblewrap `command`, and return why it failed, if it did."""
    try:
        result = run_command([*command, "/bin/sh", "-c", ":"], env={}, timeout_seconds=_PROBE_TIMEOUT_SECONDS)
    except OSError as error:
        return str(error)
    if result.exit_code is None:
        return f"timed out after {_PROBE_TIMEOUT_SECONDS} s"
    return (decode_text(result.stderr).strip() or describe_exit(result.exit_code)) if result.exit_code else None

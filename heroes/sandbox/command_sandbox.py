"""Whether this machine can run Claude Code's own sandbox, in which its commands need no approval."""

import shutil
import sys
from collections.abc import Mapping

from heroes.sandbox.bubblewrap import ROOT_MOUNT_ARGUMENTS, USER_NAMESPACE_HINT, build_base_command, get_startup_error

_PACKAGES_BY_PROGRAM = {"bwrap": "bubblewrap", "socat": "socat"}


def find_command_sandbox_problem(env: Mapping[str, str]) -> str | None:
    if sys.platform == "darwin":
        return None  # it uses the system's Seatbelt
    prefix = "Claude Code will ask before each command, since its sandbox"
    missing = [
        package for name, package in _PACKAGES_BY_PROGRAM.items() if not shutil.which(name, path=env.get("PATH"))
    ]
    if missing:
        return f"{prefix} needs {' and '.join(missing)}. Run `apt install {' '.join(missing)}`, or your system's form."
    if error := get_startup_error([*build_base_command(env), "--unshare-net", *ROOT_MOUNT_ARGUMENTS]):
        return f"{prefix} cannot start here ({error}). {USER_NAMESPACE_HINT}"
    return None

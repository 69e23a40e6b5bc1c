"""Running git and other programs for a tool, with a timeout and an output limit."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from bus.errors import QuestError
from bus.limits import MAX_TEXT_BYTES, MB
from bus.system.git import GitRunner
from bus.system.processes import run_command
from bus.text import decode_text
from heroes.builtin.bench import Bench

COMMAND_TIMEOUT_SECONDS = 900
DIFF_ARGUMENTS = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")
EXCLUDE_CRYSTL_PATHSPEC = ":(exclude,icase,glob)**/.crystl/**"

_GIT_CONFIG = ("core.quotePath=false", "color.ui=never")
_GIT_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set if a git hook started the run


class ToolGitRunner(GitRunner):
    def __call__(self, *args: str, stdin: bytes = b"", allowed_exit_codes: Container[int] = (0,)) -> str:
        """Reject truncated output, since an approval must show all of a diff."""
        stdout = self.run(*args, stdin=stdin, allowed_exit_codes=allowed_exit_codes).stdout
        if len(stdout) > MAX_TEXT_BYTES:
            raise QuestError(f"`git {args[0]}` prints over the limit of {MAX_TEXT_BYTES // MB} MB. Name fewer paths.")
        return decode_text(stdout).removesuffix("\n")


def create_git_runner(bench: Bench) -> ToolGitRunner:
    """`GitRunner.from_directory` would disable pathspec magic, and the GIT_ASKPASS that a push may need."""
    env = {name: value for name, value in bench.env.items() if name not in _GIT_HOOK_VARIABLES}
    git = ToolGitRunner(
        bench.workspace, env, _GIT_CONFIG, timeout_seconds=COMMAND_TIMEOUT_SECONDS, max_output_bytes=MAX_TEXT_BYTES + 1
    )
    return git.extend_environment(GCM_INTERACTIVE="never", GIT_OPTIONAL_LOCKS="0", GIT_TERMINAL_PROMPT="0")


def run_tool_command(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], *, merge_stderr: bool = True
) -> tuple[int, str, str]:
    """Return the exit code, and the last `MAX_TEXT_BYTES` of stdout and of stderr."""
    timeout = COMMAND_TIMEOUT_SECONDS
    exit_code, stdout, stderr = run_command(
        argv, cwd=cwd, env=env, timeout_seconds=timeout, merge_stderr=merge_stderr, max_output_bytes=MAX_TEXT_BYTES
    )
    if exit_code is None:
        raise QuestError(f"The command timed out after {timeout} s. End of its output:\n{decode_text(stdout)[-2000:]}")
    return exit_code, decode_text(stdout), decode_text(stderr)

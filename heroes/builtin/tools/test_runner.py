"""Running the project's tests. The model selects the paths, never the command."""

import shlex
from collections.abc import Sequence

from bus.errors import QuestError
from bus.output_excerpts import excerpt_failure
from bus.system.processes import describe_exit
from bus.system.test_detection import detect_test_command
from heroes.builtin.bench import MAX_RESULT_CHARACTERS, Bench, Proposal
from heroes.builtin.tools.subprocesses import run_tool_command
from heroes.sandbox import confine_command
from heroes.sandbox.secrets import strip_secret_variables


def propose_test_run(bench: Bench, paths: Sequence[str] = ()) -> Proposal:
    """Run the project's tests, and return their exit status and output.

    Args:
        paths: Only these test files or directories. All of them by default.
    """
    if not (command := bench.tool_config.test_command or detect_test_command(bench.workspace, bench.env)):
        raise QuestError("No tests were found. The user can set `test_command` in .crystl/config.json.")
    selectors = [_resolve_selector(bench, path) for path in paths]
    detail = command.replace('"$@"', shlex.join(selectors)).strip()

    def run_tests() -> str:
        argv, env = ["/bin/sh", "-c", command, "sh", *selectors], strip_secret_variables(bench.env)
        if bench.confinement:
            argv, env = confine_command(argv, bench.env, bench.confinement)
        exit_code, output, _ = run_tool_command(argv, bench.workspace, env)
        return f"`{detail}` {describe_exit(exit_code)}.\n{excerpt_failure(output, MAX_RESULT_CHARACTERS // 2)}"

    return Proposal(detail, run_tests, needs="run-tests", basis=selectors)


def _resolve_selector(bench: Bench, selector: str) -> str:
    path, separator, test_name = selector.partition("::")
    target = bench.locate(path)
    if target.is_stage_path or not target.path.exists():  # the hero writes its attempt directory without approval
        raise QuestError(f"There is no {path} in the workspace.")
    return f"./{target.name}{separator}{test_name}"
